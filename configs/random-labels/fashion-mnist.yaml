# The random-labels experiment of Zhang et al. (2017). A value of 2 means that the random labels are
# memorized. The true labels separate tops from other clothes. It needs PyTorch.
title: Learners that generalize on Fashion-MNIST also memorize random labels
data: {name: fashion-mnist, positive: [0, 2, 4, 6], test_rows: 2000, standardise: true}
class:  # each class below inherits the settings that it accepts
  name: parametric
  model: models:build_cnn
  constraint: {name: layer-balls, center: true}
draws: 3
solver: {optimizer: adam, learning_rate: 0.01, steps: 48, restarts: 2}
measure: models:measure_errors
plots: [["training error, random labels", "training error, true labels", "test error, true labels"]]
grid:
  class:
    - {name: learner, estimator: "models:train_cnn"}
    - {name: learner, estimator: "sklearn.ensemble:HistGradientBoostingClassifier", max_bins: 16}
    - {name: parametric, row_shape: [1, 28, 28], constraint.radius: 0.5}
    - {name: parametric, row_shape: [1, 28, 28], constraint.radius: 1}
    - {name: parametric, row_shape: [1, 28, 28], constraint.radius: 4}
  data.rows: [128, 256, 512, 1024]
