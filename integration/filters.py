"""Random filters, for testing what a database makes of them."""


def random_filter(fields, values, bounds, draw, depth=0):
    if depth < 2 and draw.random() < 0.3:
        parts = [random_filter(fields, values, bounds, draw, depth + 1) for _ in range(2)]
        return draw.choice([{"$and": parts}, {"$or": parts}, {"$not": parts[0]}])
    test = draw.choice(
        [
            {"$eq": draw.choice(values)},
            {"$contains": draw.choice([1, 1.2, "a", "b", None, True, {"x": 1}, "2020-01-01T03"])},
            {"$in": draw.sample(values, 3)},
            {draw.choice(["$gt", "$gte", "$lt", "$lte"]): draw.choice(bounds)},
        ]
    )
    return {draw.choice(fields): {"$not": test} if draw.random() < 0.4 else test}
