#include "cpu/arena.h"

// The sanitizer must see every block, and finds overruns only in its own.
#if defined(__linux__) && !defined(__SANITIZE_ADDRESS__)
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

namespace tfops::arena {
namespace {

constexpr int64_t kLeastBytes = 128 << 10, kCapacity = int64_t{8} << 30, kAlignment = 64;
constexpr std::chrono::seconds kIdleTime{2};

int64_t rounded_up(int64_t bytes, int64_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

// One range of addresses, handed out lowest first so that blocks are reused while still in cache.
class Arena {
 public:
  // Never destroyed, since tensors outlive static objects.
  static Arena& get() {
    static Arena& arena = *new Arena;
    return arena;
  }

  void* take(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    const auto gap =
        std::ranges::find_if(gaps_, [&](auto g) { return g.second - g.first >= bytes; });
    if (gap == gaps_.end()) return nullptr;
    auto node = gaps_.extract(gap);
    const int64_t begin = std::exchange(node.key(), node.key() + bytes);
    reach_ = std::max(reach_, node.key());
    if (node.key() < node.mapped()) gaps_.insert(std::move(node));
    return base_ + begin;
  }

  void give_back(void* data, int64_t bytes) {
    const std::lock_guard lock(mutex_);
    const int64_t begin = static_cast<char*>(data) - base_;
    int64_t end = begin + bytes;
    if (const auto next = gaps_.extract(end)) end = next.mapped();
    const auto after = gaps_.lower_bound(begin);
    const bool joins = after != gaps_.begin() && std::prev(after)->second == begin;
    (joins ? std::prev(after)->second : gaps_[begin]) = end;
    if (is_sweeping_) return;
    try {
      std::thread([this] { sweep(); }).detach();
      is_sweeping_ = true;
    } catch (const std::system_error&) {
      release_from(0);
    }
  }

 private:
  Arena() {
    // The range costs no memory, but would count against a limit on addresses.
    rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY) return;
    void* base = mmap(nullptr, kCapacity, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED) return;
    madvise(base, kCapacity, MADV_HUGEPAGE);
    base_ = static_cast<char*>(base), gaps_[0] = kCapacity;
    pthread_atfork([] { get().mutex_.lock(); }, [] { get().mutex_.unlock(); },
                   [] { get().is_sweeping_ = false, get().mutex_.unlock(); });
  }

  // Releases what lies beyond all recent blocks, and ends when there have been none.
  void sweep() {
    for (bool goes_on = true; goes_on;) {
      std::this_thread::sleep_for(kIdleTime);
      const std::lock_guard lock(mutex_);
      release_from(reach_ ? rounded_up(reach_, 2 << 20) : 0);
      goes_on = is_sweeping_ = std::exchange(reach_, 0) > 0;
    }
  }

  void release_from(int64_t least) {
    const int64_t page = sysconf(_SC_PAGESIZE);
    for (const auto& [first, last] : gaps_) {
      const int64_t begin = rounded_up(std::max(first, least), page), end = last / page * page;
      if (begin < end) madvise(base_ + begin, end - begin, MADV_DONTNEED);
    }
  }

  std::mutex mutex_;
  char* base_ = nullptr;
  std::map<int64_t, int64_t> gaps_;  // Where each free range begins and ends.
  int64_t reach_ = 0;                // Of the blocks that were taken since the last sweep.
  bool is_sweeping_ = false;
};

}  // namespace

void* take(int64_t bytes) {
  if (bytes < kLeastBytes || bytes > kCapacity) return nullptr;
  return Arena::get().take(rounded_up(bytes, kAlignment));
}

void give_back(void* data, int64_t bytes) {
  Arena::get().give_back(data, rounded_up(bytes, kAlignment));
}

}  // namespace tfops::arena
#else
void* tfops::arena::take(int64_t) {
  return nullptr;
}

void tfops::arena::give_back(void*, int64_t) {}
#endif
