// For kernels that do the same in every channel and plane. Index arithmetic costs a GPU more than
// moving a word does, so a thread shares it among a tile: a pack of channels, in several planes.
#pragma once

#include "cuda/launch.h"

namespace tfops::cuda {

template <int kChannelCount, int kPlaneCount, class IndexType>
struct Tile {
  static constexpr int kChannels = kChannelCount, kPlanes = kPlaneCount;
  static constexpr int kLanes = kChannels * kPlanes;
  using Index = IndexType;

  // A tile that reaches past the last plane reads that one again, and writes nothing there.
  Index first_plane, last_plane;

  TFOPS_SHARED Index plane(int p) const { return std::min<Index>(first_plane + p, last_plane); }
};

// A dense tensor of planes. Offsets count packs from the start of a plane.
template <class T, class Tile>
struct Planes {
  using Index = typename Tile::Index;
  using Channels = Pack<T, Tile::kChannels>;
  using Values = Pack<T, Tile::kLanes>;

  Channels* data;
  Index length;

  Planes(const void* tensor, int64_t packs_in_a_plane)
      : data(packs<Channels>(tensor)), length(Index(packs_in_a_plane)) {}

  TFOPS_SHARED T load(const Tile& tile, Index offset, int lane) const {
    return data[tile.plane(lane / Tile::kChannels) * length + offset][lane % Tile::kChannels];
  }

  TFOPS_SHARED Values load(const Tile& tile, Index offset) const {
    Values values;
    TFOPS_UNROLL
    for (int p = 0; p < Tile::kPlanes; ++p) {
      const Channels pack = data[tile.plane(p) * length + offset];
      TFOPS_UNROLL
      for (int c = 0; c < Tile::kChannels; ++c) values[p * Tile::kChannels + c] = pack[c];
    }
    return values;
  }

  TFOPS_SHARED void store(const Tile& tile, Index offset, const Values& values) const {
    TFOPS_UNROLL
    for (int p = 0; p < Tile::kPlanes; ++p) {
      Channels pack;
      TFOPS_UNROLL
      for (int c = 0; c < Tile::kChannels; ++c) pack[c] = values[p * Tile::kChannels + c];
      if (tile.first_plane + p <= tile.last_plane) data[tile.plane(p) * length + offset] = pack;
    }
  }
};

// The sizes that decide the tile. `pixels` is the most that a plane of any of the tensors has, and
// `reach` the largest other number that the index arithmetic meets.
struct Extent {
  int64_t planes, pixels, channels, reach = 0;
};

// Calls `body.operator()<Tile>()` with the largest tile that suits, or if not kWide with one of a
// single element. Results are always aligned, since the ops allocate them.
template <class T, bool kWide = true, class Body>
void with_tile(const Extent& extent, std::initializer_list<const void*> inputs, Body&& body) {
  const auto is_narrow = [&](int64_t pack) {
    return std::max(extent.planes * extent.pixels * (extent.channels / pack), extent.reach) <
           kNarrowLimit;
  };
  if constexpr (kWide) {
    constexpr int N = 16 / sizeof(T), kPlanes = sizeof(T) > 4 ? 4 : 8;
    if (extent.channels % N == 0 && std::ranges::all_of(inputs, is_aligned<Pack<T, N>>) &&
        is_narrow(N)) {
      return body.template operator()<Tile<N, (N < 8 ? 2 : 1), int32_t>>();
    }
    if (2 * extent.planes > kPlanes && is_narrow(1)) {
      return body.template operator()<Tile<1, kPlanes, int32_t>>();
    }
  }
  if (is_narrow(1)) return body.template operator()<Tile<1, 1, int32_t>>();
  body.template operator()<Tile<1, 1, int64_t>>();
}

template <class T, class Tile, int kRank, class Value>
struct WriteTiles {
  using Index = typename Tile::Index;

  Planes<T, Tile> output;
  Index last_plane;
  Divisor<Index> sizes[kRank];
  Value value;

  TFOPS_SHARED void operator()(Index thread) const {
    Index at[kRank];
    const Index group = split(thread, sizes, at), offset = thread - group * output.length;
    const Tile tile{group * Tile::kPlanes, last_plane};
    output.store(tile, offset, value(tile, at, offset));
  }
};

// Writes planes of these `sizes`, the last in packs, with `value(tile, at, offset)`.
template <class T, class Tile, int kRank, class Value>
void write_tiles(const Context& context, void* output, int64_t planes,
                 const int64_t (&sizes)[kRank], const Value& value) {
  using Index = typename Tile::Index;
  WriteTiles<T, Tile, kRank, Value> kernel{{output, 1}, Index(planes - 1), {}, value};
  for (int axis = 0; axis < kRank; ++axis) {
    kernel.sizes[axis] = sizes[axis];
    kernel.output.length *= static_cast<Index>(sizes[axis]);
  }
  launch<Index>(context, ceil_div(planes, Tile::kPlanes) * kernel.output.length, kernel);
}

}  // namespace tfops::cuda
