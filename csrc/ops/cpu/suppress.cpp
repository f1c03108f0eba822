// Non-max suppression.
#include "cpu/jobs.h"
#include "ops/backend.h"

namespace tfops {
namespace {

SuppressionJob job_for(const Tensor& boxes, const Tensor& scores, int64_t count, int64_t limit,
                       double iou_threshold, double score_threshold) {
  check(count <= kMaxArgument && limit >= 0, "a number of boxes is out of range");
  return {boxes.const_data_ptr<float>(),
          scores.const_data_ptr<float>(),
          count,
          std::min(limit, count),
          static_cast<float>(iou_threshold),
          static_cast<float>(score_threshold)};
}

template <class T>
Tensor copied(const Tensor& like, ScalarType dtype, const std::vector<T>& values, int64_t count) {
  const Tensor result = allocate(like, dtype, std::array{count});
  std::copy_n(values.begin(), count, result.mutable_data_ptr<T>());
  return result;
}

std::tuple<Tensor, Tensor> suppress(const Tensor& given_boxes, const Tensor& given_scores,
                                    int64_t limit, double iou_threshold, double score_threshold,
                                    double sigma) {
  check(given_scores.dim() == 1 && given_scores.is_cpu(), "scores must be a vector on the CPU");
  const int64_t count = given_scores.size(0);
  const Tensor boxes = packed_argument(given_boxes, given_scores, ScalarType::Float, {count, 4});
  const Tensor scores = packed_argument(given_scores, boxes, ScalarType::Float, {count});
  const SuppressionJob job = job_for(boxes, scores, count, limit, iou_threshold, score_threshold);
  std::vector<int32_t> indices(job.limit);
  std::vector<float> kept_scores(job.limit);
  int64_t kept = 0;
  run_on_cpu(Suppress{job, static_cast<float>(sigma), indices.data(), kept_scores.data(), &kept});
  return {copied(boxes, ScalarType::Int, indices, kept),
          copied(boxes, ScalarType::Float, kept_scores, kept)};
}

std::tuple<Tensor, Tensor, Tensor, Tensor> suppress_by_class(const Tensor& given_boxes,
                                                             const Tensor& given_scores,
                                                             int64_t limit, int64_t total,
                                                             double iou_threshold,
                                                             double score_threshold, bool clips) {
  check(given_scores.dim() == 3 && given_scores.is_cpu() && given_boxes.dim() == 4,
        "boxes and scores must have 4 and 3 dimensions, and be on the CPU");
  const int64_t images = given_scores.size(0), count = given_scores.size(1);
  const int64_t classes = given_scores.size(2), box_classes = given_boxes.size(2);
  check((box_classes == 1 || box_classes == classes) && classes <= kMaxArgument &&
            within(total, 0, kMaxArgument),
        "a number of classes or results is out of range");
  const Tensor boxes = packed_argument(given_boxes, given_scores, ScalarType::Float,
                                       {images, count, box_classes, 4});
  const Tensor scores =
      packed_argument(given_scores, boxes, ScalarType::Float, {images, count, classes});
  const SuppressionJob job = job_for(boxes, scores, count, limit, iou_threshold, score_threshold);
  const auto zeros = [&](ScalarType dtype, const Ints& shape) {
    Tensor tensor = allocate(boxes, dtype, shape);
    torch::stable::zero_(tensor);
    return tensor;
  };
  const Tensor kept_boxes = zeros(ScalarType::Float, {images, total, 4});
  const Tensor kept_scores = zeros(ScalarType::Float, {images, total});
  const Tensor kept_classes = zeros(ScalarType::Float, {images, total});
  const Tensor kept = zeros(ScalarType::Int, {images});
  if (scores.numel() > 0) {
    run_on_cpu(
        SuppressByClass{job, images, classes, box_classes, total, clips,
                        kept_boxes.mutable_data_ptr<float>(), kept_scores.mutable_data_ptr<float>(),
                        kept_classes.mutable_data_ptr<float>(), kept.mutable_data_ptr<int32_t>()});
  }
  return {kept_boxes, kept_scores, kept_classes, kept};
}

}  // namespace

TFOPS_REGISTER(m) {
  m.impl("suppress", TORCH_BOX(&suppress));
  m.impl("suppress_by_class", TORCH_BOX(&suppress_by_class));
}

}  // namespace tfops
