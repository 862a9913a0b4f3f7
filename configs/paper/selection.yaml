title: Choosing a grid by a data-dependent penalty, and by a VC penalty
data: {name: "claims:penguins_in_a_box", test_rows: 0.25}
class: claims:Histograms
delta: 0.00625  # 0.05, divided among the 8 grids
measure: claims:selection_bounds
plots: [[Rademacher bound, VC bound, test error]]
grid:
  class.bins: {from: 1, to: 8}
  data.positive: [Adelie, Chinstrap]
  seed: {from: 0, to: 4}
