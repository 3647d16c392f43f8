"""From a file of ratings to predictions: python examples/own_csv.py [FILE]

The default file holds generated ratings among made-up names.
"""

import sys
from pathlib import Path

from trustgtn_fast import TrustModel, read_ratings, split_ratings

ratings = read_ratings(
    sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("ratings.csv")
)
split = split_ratings(ratings)
model = TrustModel.fit(ratings[split.train])
print(f"F1 on held-out ratings: {model.evaluate(ratings[split.test])['f1_micro']:.2f}\n")

model.add_ratings(ratings[split.test])  # now that they are scored, they are evidence too
first, second, third = ratings.users.ids[:3].to_pylist()
for row in model.predict([first, first], [second, third]).to_pylist():
    print(row)
print(f"\n{model.explain(first, second)}")
