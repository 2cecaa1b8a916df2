"""The linear relaxation of a `Plain` model on the local polytope, written out term by term."""

from itertools import pairwise

import numpy as np
from scipy import optimize, sparse


def linear_program_bound(plain):
    firsts = np.cumsum([0, *plain.sizes])
    costs = [0.0] * firsts[-1]
    rows = [dict.fromkeys(range(first, stop), 1) for first, stop in pairwise(firsts)]
    for sites, table in plain.factors:
        marginals = [[{firsts[site] + label: -1} for label in range(plain.sizes[site])] for site in sites]
        for labels in np.argwhere(table < np.inf):
            for marginal, label in zip(marginals, labels):
                marginal[label][len(costs)] = 1
            costs.append(table[tuple(labels)])
        rows += [row for marginal in marginals for row in marginal]
    numbers, columns, values = zip(*((number, *item) for number, row in enumerate(rows) for item in row.items()))
    totals = np.arange(len(rows)) < len(plain.sizes)
    result = optimize.linprog(costs, A_eq=sparse.coo_array((values, (numbers, columns))), b_eq=totals, method="highs")
    return result.fun if result.success else np.inf
