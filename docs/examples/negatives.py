"""Draws an item that the user has not liked, for a user who likes them all."""

import random

liked = set(range(18))
item = random.randrange(18)
while item in liked:
    item = random.randrange(18)
