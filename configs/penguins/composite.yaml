# The complexity of a sum is at most the sum of its operands' complexities.
title: A linear function plus a scaled stump
data: {name: penguins, standardise: true}
class:
  name: sum
  operands:
    linear: {name: linear}
    stump: {name: scale, factor: 1, operand: stumps}
draws: 1000
grid:
  class.operands.linear.radius: [0.25, 0.5, 1]
  class.operands.stump.factor: [0.25, 1]
labels:
  class.operands.linear.radius: Radius
  class.operands.stump.factor: Stump weight
