"""A small table with one of everything: a row number, gaps, a date, categories, a constant and an identifier."""

from datetime import date, timedelta

import numpy as np
import polars as pl


def customers(count=80, seed=0):
    rng = np.random.default_rng(seed)
    age, city = rng.integers(20, 70, count), rng.choice(["Orléans", "Bern", "New York"], count)
    worth = (age - 45) / 10 + 2 * (city == "Bern") + 0.3 * rng.normal(size=count)
    return pl.DataFrame(
        {
            "row": np.arange(1, count + 1),
            "age": age,
            "income": [None if row % 11 == 3 else round(rng.uniform(500, 9000), 2) for row in range(count)],
            "city": [None if row % 17 == 5 else str(name) for row, name in enumerate(city)],
            "joined": [date(2020, 1, 1) + timedelta(int(days)) for days in rng.integers(900, size=count)],
            "country": ["X"] * count,
            "code": [f"c-{seed}-{row}" for row in range(count)],
            "spent": (1000 * worth).round(2),
            "bought": np.where(worth > 0.6, "Yes", "No"),
        }
    )
