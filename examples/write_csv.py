"""Write the Wisconsin breast cancer data, which scikit-learn bundles, as train.csv and test.csv in a folder."""

import sys
from pathlib import Path

import polars as pl
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "build/demo")
folder.mkdir(parents=True, exist_ok=True)

data = load_breast_cancer()
table = pl.DataFrame(data.data, data.feature_names.tolist()).with_columns(diagnosis=data.target_names[data.target])
train, test = train_test_split(range(len(table)), stratify=data.target, random_state=0)
table[train].write_csv(folder / "train.csv")
table[test].write_csv(folder / "test.csv")
print(f"Wrote {len(train)} rows to {folder / 'train.csv'} and {len(test)} to {folder / 'test.csv'}.")
