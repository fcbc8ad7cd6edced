"""Write the diabetes data that scikit-learn ships (Efron and others, 2004) as a CSV file."""

import sys
from pathlib import Path

from sklearn.datasets import load_diabetes

path = Path(sys.argv[1])
path.parent.mkdir(exist_ok=True)
table = load_diabetes(as_frame=True, scaled=False).frame
table.rename(columns={"target": "progression"}).to_csv(path, index=False)
