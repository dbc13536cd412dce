// The authors' relation networks for CPUs, forward and backward. See heads.py.
//
// Each call takes one problem. `features` is (panel, feature), and `outputs` is
// (candidate, feature, network). `hidden` keeps the second layer for the backward pass.

#include "matrices.h"

enum { CONTEXT = 8, CANDIDATES = 8, FEATURES = 80, FIRST = 64, SECOND = 32 };

typedef struct {  // Each layer's bias, then its kernel.
  float bias_0[FIRST], kernel_0[CONTEXT + 1][FIRST];
  float bias_1[SECOND], kernel_1[FIRST][SECOND];
  float bias_2, kernel_2[SECOND];
} Network;

// The context's part of the first layer, which all candidates share.
INLINE void begin(const Network *network, const float *features, float *begun) {
  FOR(f, FEATURES) memcpy(begun + f * FIRST, network->bias_0, sizeof network->bias_0);
  multiply(ADD, FEATURES, FIRST, CONTEXT, (Matrix){features, 1, FEATURES}, network->kernel_0[0], begun);
}

INLINE void finish(const Network *network, const float *candidate, const float *begun,
                   float *restrict first) {
  const float *weights = network->kernel_0[CONTEXT];
  FOR(f, FEATURES) FOR(i, FIRST) first[f * FIRST + i] = relu(begun[f * FIRST + i] + candidate[f] * weights[i]);
}

void relations_forward(int count, const Network *networks, const float *features,
                       float *outputs, float *restrict hidden, float *room) {
  float *begun = room, *first = begun + FEATURES * FIRST;
  FOR(k, count) {
    const Network *network = networks + k;
    begin(network, features, begun);
    FOR(c, CANDIDATES) {
      finish(network, features + (CONTEXT + c) * FEATURES, begun, first);
      multiply(SET, FEATURES, SECOND, FIRST, (Matrix){first, FIRST, 1}, network->kernel_1[0], hidden);
      FOR(f, FEATURES) {
        FOR(i, SECOND) hidden[i] = relu(hidden[i] + network->bias_1[i]);
        outputs[(c * FEATURES + f) * count + k] = network->bias_2 + dot(SECOND, hidden, network->kernel_2);
        hidden += SECOND;
      }
    }
  }
}

void relations_backward(int count, const Network *networks, const float *features,
                        const float *hidden, const float *of_outputs, Network *restrict of_networks,
                        float *restrict of_features, float *room) {
  float *begun = room, *first = begun + FEATURES * FIRST, *restrict of_begun = first + FEATURES * FIRST;
  float *restrict of_first = of_begun + FEATURES * FIRST, *restrict of_second = of_first + FEATURES * FIRST;
  float transposed[SECOND][FIRST];
  ZERO(of_features, PANELS * FEATURES);
  FOR(k, count) {
    const Network *network = networks + k;
    Network of = {0};
    transpose(FIRST, SECOND, network->kernel_1[0], transposed[0]);
    begin(network, features, begun);
    ZERO(of_begun, FEATURES * FIRST);
    FOR(c, CANDIDATES) {
      const float *candidate = features + (CONTEXT + c) * FEATURES;
      FOR(f, FEATURES) {
        float g = of_outputs[(c * FEATURES + f) * count + k];
        of.bias_2 += g;
        FOR(i, SECOND) {
          of.kernel_2[i] += g * hidden[i];
          of.bias_1[i] += of_second[f * SECOND + i] = hidden[i] > 0 ? g * network->kernel_2[i] : 0;
        }
        hidden += SECOND;
      }
      finish(network, candidate, begun, first);
      multiply(ADD, FIRST, SECOND, FEATURES, (Matrix){first, 1, FIRST}, of_second, of.kernel_1[0]);
      multiply(SET, FEATURES, FIRST, SECOND, (Matrix){of_second, SECOND, 1}, transposed[0], of_first);
      FOR(f, FEATURES) {
        float *g = of_first + f * FIRST;
        FOR(i, FIRST) {
          g[i] = first[f * FIRST + i] > 0 ? g[i] : 0;
          of_begun[f * FIRST + i] += g[i];
          of.kernel_0[CONTEXT][i] += g[i] * candidate[f];
        }
        of_features[(CONTEXT + c) * FEATURES + f] += dot(FIRST, g, network->kernel_0[CONTEXT]);
      }
    }
    multiply(SET, CONTEXT, FIRST, FEATURES, (Matrix){features, FEATURES, 1}, of_begun, of.kernel_0[0]);
    FOR(f, FEATURES) FOR(i, FIRST) of.bias_0[i] += of_begun[f * FIRST + i];
    FOR(p, CONTEXT) FOR(f, FEATURES)
      of_features[p * FEATURES + f] += dot(FIRST, of_begun + f * FIRST, network->kernel_0[p]);
    of_networks[k] = of;
  }
}
