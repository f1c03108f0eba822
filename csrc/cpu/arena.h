// Memory for the large results of layers. The C library gives such blocks back to the system, so
// each training step would spend a quarter of its time on having the same pages cleared again.
// These are reused, and go back once they have lain idle for a few seconds.
#pragma once

#include <cstdint>

namespace tfops::arena {

// Null for a size that is better left to the C library.
void* take(int64_t bytes);
void give_back(void* data, int64_t bytes);

}  // namespace tfops::arena
