title: Choosing a grid by a data-dependent penalty, and by a VC penalty
data: {name: "claims:ink", positive: [0, 2, 4, 6], test_rows: 10000}
class: claims:Histograms
delta: 0.005  # 0.05, divided among the 10 grids
measure: claims:selection_bounds
plots: [[Rademacher bound, VC bound, test error]]
grid:
  class.bins: {from: 1, to: 10}
