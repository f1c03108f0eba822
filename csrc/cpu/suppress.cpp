// Non-max suppression. Each candidate meets the boxes that were kept, a vector at a time.
#include <cmath>

#include "cpu/jobs.h"
#include "cpu/parallel.h"

namespace tfops::TFOPS_ISA {
namespace {

struct Box {
  float top, left, bottom, right, area;

  // From any two opposite corners.
  explicit Box(const float* corners)
      : top(min(corners[0], corners[2])),
        left(min(corners[1], corners[3])),
        bottom(max(corners[0], corners[2])),
        right(max(corners[1], corners[3])),
        area((bottom - top) * (right - left)) {}
};

class KeptBoxes {
  static constexpr int N = kLanes<float>, kGroup = 4 * N;

 public:
  explicit KeptBoxes(int64_t limit)
      : pitch_(ceil_div(limit, kGroup) * kGroup + N), values_(5 * pitch_) {}

  int64_t size() const { return size_; }

  void add(const Box& box) {
    float* column = values_.data() + size_++;
    int64_t row = 0;
    for (const float value : {box.top, box.left, box.bottom, box.right, box.area}) {
      column[row++ * pitch_] = value;
    }
  }

  // The latest come first, since boxes that overlap tend to have like scores.
  TFOPS_KERNEL bool hide(const Box box, float threshold) const {
    if (!(box.area > 0)) return false;
    for (int64_t end = ceil_div(size_, kGroup) * kGroup; end > 0; end -= kGroup) {
      Vec<float> most{};
      for (int64_t i = end - kGroup; i < end; i += N) most = max(most, overlaps(box, i));
      if (any(most > threshold)) return true;
    }
    return false;
  }

  // The score after the overlaps with the boxes from `first` on. It stops at the threshold.
  TFOPS_KERNEL float decay(const Box box, float score, int64_t first, float scale,
                           float threshold) const {
    if (!(box.area > 0)) return score;
    for (int64_t i = (ceil_div(size_, N) - 1) * N; i + N > first; i -= N) {
      const Vec<float> shares = overlaps(box, i);
      if (!any(shares > 0)) continue;
      for (int lane = N - 1; lane >= 0 && i + lane >= first; --lane) {
        if (shares[lane] > 0) score *= std::exp(scale * shares[lane] * shares[lane]);
        if (score <= threshold) return score;
      }
    }
    return score;
  }

 private:
  // Intersection over union with the N boxes from `first` on. Unused places have no area.
  TFOPS_INLINE Vec<float> overlaps(const Box& box, int64_t first) const {
    const auto row = [&](int index) { return load<N>(values_.data() + index * pitch_ + first); };
    const Vec<float> zero{}, area = row(4);
    const auto height = min(splat<N>(box.bottom), row(2)) - max(splat<N>(box.top), row(0));
    const auto width = min(splat<N>(box.right), row(3)) - max(splat<N>(box.left), row(1));
    const auto shared = max(height, zero) * max(width, zero);
    return area > 0 ? shared / (box.area + area - shared) : zero;
  }

  int64_t pitch_, size_ = 0;
  std::vector<float> values_;
};

struct Candidate {
  float score;
  int32_t index;
  int32_t met = 0;  // How many kept boxes its score has been lowered for.
};

// Of equal scores, TensorFlow's combined op takes whichever the standard library's heap and sort
// give it. So these two steps make the same calls on the same sequences.
struct Detection {
  float score = -kInfinity<float>;  // An unused place.
  int32_t index = -1, category = -1;
};

const float* corners_of(const SuppressByClass& job, int64_t image, int64_t index,
                        int64_t category) {
  const int64_t box = (image * job.count + index) * job.box_classes;
  return job.boxes + 4 * (box + (job.box_classes > 1 ? category : 0));
}

void detect(const SuppressByClass& job, int64_t image, int32_t category, Detection* found) {
  const auto is_lower = [](const Detection& a, const Detection& b) { return a.score < b.score; };
  const float* scores = job.scores + image * job.count * job.classes + category;
  std::vector<Detection> heap;
  for (int32_t i = 0; i < job.count; ++i) {
    if (const float score = scores[i * job.classes]; score > job.score_threshold) {
      heap.push_back({score, i, category});
      std::push_heap(heap.begin(), heap.end(), is_lower);
    }
  }
  KeptBoxes kept(std::min<int64_t>(job.limit, heap.size()));
  for (; !heap.empty() && kept.size() < job.limit; heap.pop_back()) {
    std::pop_heap(heap.begin(), heap.end(), is_lower);
    const Box box(corners_of(job, image, heap.back().index, category));
    if (kept.hide(box, job.iou_threshold)) continue;
    found[kept.size()] = heap.back();
    kept.add(box);
  }
}

void write_best(const SuppressByClass& job, int64_t image, Detection* found) {
  const int64_t places = job.classes * job.limit;
  std::sort(found, found + places,
            [](const Detection& a, const Detection& b) { return a.score > b.score; });
  int64_t i = 0;
  for (; i < std::min(places, job.total) && found[i].index >= 0; ++i) {
    const int64_t at = image * job.total + i;
    const float* corners = corners_of(job, image, found[i].index, found[i].category);
    for (int k = 0; k < 4; ++k) {
      job.kept_boxes[4 * at + k] = job.clips ? std::clamp(corners[k], 0.f, 1.f) : corners[k];
    }
    job.kept_scores[at] = found[i].score;
    job.kept_classes[at] = static_cast<float>(found[i].category);
  }
  job.kept[image] = static_cast<int32_t>(i);
}

}  // namespace

template <>
void run(const Suppress& job) {
  const auto is_later = [](const Candidate& a, const Candidate& b) {
    return a.score < b.score || (a.score == b.score && a.index > b.index);
  };
  std::vector<Candidate> heap;
  for (int32_t i = 0; i < job.count; ++i) {
    if (job.scores[i] > job.score_threshold) heap.push_back({job.scores[i], i});
  }
  std::make_heap(heap.begin(), heap.end(), is_later);
  KeptBoxes kept(job.limit);
  while (!heap.empty() && kept.size() < job.limit) {
    std::pop_heap(heap.begin(), heap.end(), is_later);
    const Candidate best = heap.back();
    heap.pop_back();
    const Box box(job.boxes + 4 * int64_t{best.index});
    if (job.sigma > 0) {
      const float score =
          kept.decay(box, best.score, best.met, -0.5f / job.sigma, job.score_threshold);
      if (score != best.score) {  // It waits for its turn again.
        if (!(score > job.score_threshold)) continue;
        heap.push_back({score, best.index, static_cast<int32_t>(kept.size())});
        std::push_heap(heap.begin(), heap.end(), is_later);
        continue;
      }
    } else if (kept.hide(box, job.iou_threshold)) {
      continue;
    }
    job.indices[kept.size()] = best.index;
    job.kept_scores[kept.size()] = best.score;
    kept.add(box);
  }
  *job.kept = kept.size();
}

template <>
void run(const SuppressByClass& job) {
  constexpr int64_t kBytesPerBox = 64;  // What a step of a heap or a sort is worth.
  const int64_t places = job.classes * job.limit;
  std::vector<Detection> found(job.images * places);
  parallel_for(job.images * job.classes, job.count * kBytesPerBox, [&](Range part) {
    for (int64_t item = part.begin; item < part.end; ++item) {
      detect(job, item / job.classes, static_cast<int32_t>(item % job.classes),
             found.data() + item * job.limit);
    }
  });
  parallel_for(job.images, places * kBytesPerBox, [&](Range part) {
    for (int64_t i = part.begin; i < part.end; ++i) write_best(job, i, found.data() + i * places);
  });
}

}  // namespace tfops::TFOPS_ISA
