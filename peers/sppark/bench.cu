// Times sppark's G1 MSM and NTT of 2^27, and checks both results.

#include <cuda.h>

#include <ff/bls12-381.hpp>
#include <ec/jacobian_t.hpp>
#include <ec/xyzz_t.hpp>

typedef jacobian_t<fp_t> point_t;
typedef xyzz_t<fp_t> bucket_t;
typedef bucket_t::affine_t affine_t;
typedef fr_t scalar_t;

#include <msm/pippenger.cuh>
#include <ntt/ntt.cuh>

#ifndef __CUDA_ARCH__

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>
#include <vector>

extern "C" const affine_t BLS12_381_G1;

constexpr unsigned LOG_SIZE = 27;
constexpr size_t SIZE = size_t(1) << LOG_SIZE;
// Point i is the generator times 1 + i % DISTINCT, so one multiplication checks a sum.
constexpr size_t DISTINCT = 65537;

template <typename Work> double median_ms(Work work) {
    work();
    std::vector<double> times;
    for (int run = 0; run < 3; run++) {
        auto began = std::chrono::steady_clock::now();
        work();
        times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - began).count());
    }
    std::sort(times.begin(), times.end());
    return times[1];
}

void require(bool holds, const char *failure) {
    if (holds) return;
    std::fprintf(stderr, "%s\n", failure);
    std::exit(1);
}

// sppark keeps the points on the card, and sends the scalars while it works.
double time_msm(const fr_t *scalars) {
    std::vector<affine_t> points(SIZE);
    point_t multiple;
    multiple.inf();
    for (size_t i = 0; i < DISTINCT; i++) {
        multiple.add(point_t(BLS12_381_G1));
        auto affine = point_t::affine_t(multiple);
        std::memcpy(&points[i], &affine, sizeof(affine_t));
    }
    for (size_t i = DISTINCT; i < SIZE; i++) points[i] = points[i - DISTINCT];

    msm_t<bucket_t, point_t, affine_t, fr_t> msm(points.data(), SIZE);
    const affine_t *on_card = nullptr;
    point_t sum;
    double time = median_ms([&] { require(msm.invoke(sum, on_card, SIZE, scalars).code == 0, "the MSM failed"); });

    std::vector<fr_t> factors(scalars, scalars + DISTINCT);
    for (size_t i = DISTINCT; i < SIZE; i++) factors[i % DISTINCT] += scalars[i];
    fr_t running = factors.back(), logarithm = running;
    for (size_t i = DISTINCT - 1; i-- > 0;) logarithm += running += factors[i];
    fr_t::pow_t bytes;
    logarithm.to_scalar(bytes);
    point_t expected;
    expected.inf();
    for (int bit = 255; bit >= 0; bit--) {
        expected.dbl();
        if (bytes[bit / 8] >> bit % 8 & 1) expected.add(point_t(BLS12_381_G1));
    }
    require(sum == expected, "the MSM is wrong");
    return time;
}

// The values stay on the card, and the result is left in bit-reversed order, which is the fastest.
double time_ntt(const fr_t *scalars) {
    const gpu_t &gpu = select_gpu();
    dev_ptr_t<fr_t> values(SIZE);
    gpu.HtoD(&values[0], scalars, SIZE);
    auto transform = [&](NTT::InputOutputOrder order, NTT::Direction direction) {
        NTT::Base_dev_ptr(gpu, &values[0], LOG_SIZE, order, direction, NTT::Type::standard);
        gpu.sync();
    };
    transform(NTT::InputOutputOrder::NR, NTT::Direction::inverse);
    transform(NTT::InputOutputOrder::RN, NTT::Direction::forward);
    std::vector<fr_t> first(DISTINCT);
    gpu.DtoH(first.data(), &values[0], DISTINCT);
    gpu.sync();
    require(std::equal(first.begin(), first.end(), scalars), "the NTT does not invert");
    return median_ms([&] { transform(NTT::InputOutputOrder::NR, NTT::Direction::inverse); });
}

int main() {
    fr_t *scalars;
    require(cudaMallocHost(&scalars, SIZE * sizeof(fr_t)) == cudaSuccess, "cannot pin the scalars");
    std::mt19937_64 random;
    auto *limbs = reinterpret_cast<uint64_t *>(scalars);
    for (size_t i = 0; i < 4 * SIZE; i++) limbs[i] = random() >> (i % 4 == 3 ? 2 : 0);
    double msm = time_msm(scalars);
    std::printf("{\"msm_ms\":%.0f,\"ntt_ms\":%.1f}\n", msm, time_ntt(scalars));
}

#endif
