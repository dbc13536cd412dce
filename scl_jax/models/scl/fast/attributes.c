// The authors' object layer and attribute network for CPUs. See heads.py.
//
// Each call takes one problem. `maps` is (panel, location, channel), and `outputs` is
// (panel, head, attribute).

#include "matrices.h"

enum { CHANNELS = 32, FEATURES = 80, HEADS = 10, HIDDEN = 128 };
enum { OUTPUTS = FEATURES / HEADS, INPUTS = OUTPUTS * CHANNELS, ROWS = PANELS * HEADS };

typedef struct {
  float bias_0[HIDDEN], kernel_0[INPUTS][HIDDEN];  // A head's inputs are (feature, channel).
  float bias_1[OUTPUTS], kernel_1[OUTPUTS][HIDDEN];
  float object_bias[FEATURES], object_kernel[];  // (location, feature)
} Network;

typedef struct { float objects[ROWS * INPUTS], hidden[ROWS * HIDDEN]; } Activations;

void attributes_forward(int locations, const Network *network, const float *maps, float *outputs,
                        Activations *restrict kept, float *room) {
  FOR(panel, PANELS) {
    float *objects = kept->objects + panel * FEATURES * CHANNELS;
    FOR(f, FEATURES) FOR(c, CHANNELS) objects[f * CHANNELS + c] = network->object_bias[f];
    multiply(ADD, FEATURES, CHANNELS, locations, (Matrix){network->object_kernel, 1, FEATURES},
             maps + panel * locations * CHANNELS, objects);
  }
  multiply(SET, ROWS, HIDDEN, INPUTS, (Matrix){kept->objects, INPUTS, 1}, network->kernel_0[0], kept->hidden);
  FOR(r, ROWS) {
    float *hidden = kept->hidden + r * HIDDEN;
    FOR(i, HIDDEN) hidden[i] = relu(hidden[i] + network->bias_0[i]);
    FOR(j, OUTPUTS) outputs[r * OUTPUTS + j] = network->bias_1[j] + dot(HIDDEN, hidden, network->kernel_1[j]);
  }
}

void attributes_backward(int locations, const Network *network, const float *maps,
                         const Activations *kept, const float *of_outputs, Network *restrict of,
                         float *restrict of_maps, float *room) {
  Activations *restrict of_kept = (Activations *)room;
  float *restrict transposed = (float *)(of_kept + 1);
  ZERO(of->bias_0, HIDDEN);
  ZERO(of->bias_1, OUTPUTS);
  ZERO(of->object_bias, FEATURES);
  ZERO(of->object_kernel, locations * FEATURES);

  FOR(r, ROWS) FOR(j, OUTPUTS) of->bias_1[j] += of_outputs[r * OUTPUTS + j];
  multiply(SET, OUTPUTS, HIDDEN, ROWS, (Matrix){of_outputs, 1, OUTPUTS}, kept->hidden, of->kernel_1[0]);
  multiply(SET, ROWS, HIDDEN, OUTPUTS, (Matrix){of_outputs, OUTPUTS, 1}, network->kernel_1[0], of_kept->hidden);
  FOR(i, ROWS * HIDDEN) of_kept->hidden[i] = kept->hidden[i] > 0 ? of_kept->hidden[i] : 0;

  FOR(r, ROWS) FOR(i, HIDDEN) of->bias_0[i] += of_kept->hidden[r * HIDDEN + i];
  multiply(SET, INPUTS, HIDDEN, ROWS, (Matrix){kept->objects, 1, INPUTS}, of_kept->hidden, of->kernel_0[0]);
  transpose(INPUTS, HIDDEN, network->kernel_0[0], transposed);
  multiply(SET, ROWS, INPUTS, HIDDEN, (Matrix){of_kept->hidden, HIDDEN, 1}, transposed, of_kept->objects);

  FOR(panel, PANELS) {
    const float *of_objects = of_kept->objects + panel * FEATURES * CHANNELS;
    int start = panel * locations * CHANNELS;
    transpose(FEATURES, CHANNELS, of_objects, transposed);
    FOR(c, CHANNELS) FOR(f, FEATURES) of->object_bias[f] += transposed[c * FEATURES + f];
    multiply(ADD, locations, FEATURES, CHANNELS, (Matrix){maps + start, CHANNELS, 1}, transposed, of->object_kernel);
    multiply(SET, locations, CHANNELS, FEATURES, (Matrix){network->object_kernel, FEATURES, 1}, of_objects, of_maps + start);
  }
}
