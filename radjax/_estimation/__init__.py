"""From a class and a sample to an `Estimate`, in four stages with plain data between them.

1. `_classes.dependency_tree` expands the classes from which the upper bound follows.
2. `sampling` draws suprema for the root and for the topmost exact dependencies.
3. `derivation` and `interval` combine the draws and the closed forms into a confidence interval.
4. `estimators` puts the results in the convention's units, and constructs the `Estimate`.
"""
