"""The join tree that is read from a variable order is a valid one. These tests need no server."""

import random

import pytest

from joinfit.planner.tree.node import Node
from joinfit.planner.tree.variable_order import VariableOrder

STORE, ITEM, DAY, CITY = range(4)


def node(*variables, rows=1):
    return Node([], keys=dict.fromkeys(variables), rows=rows)


def ordered(*top_down):
    order = VariableOrder(top_down, top_down)
    for member in top_down:
        member.order = order
    return order


def path_to_the_root(variable):
    return [] if variable is None else [variable.number, *path_to_the_root(variable.above)]


def test_keys_and_children_of_a_snowflake():
    sales, weather = node(STORE, ITEM, DAY), node(STORE, DAY)
    stores, cities = node(STORE, CITY), node(CITY)
    order = ordered(sales, weather, stores, cities)

    assert path_to_the_root(order.variables[ITEM]) == [ITEM, DAY, STORE]
    assert path_to_the_root(order.variables[CITY]) == [CITY, STORE]
    assert [n.key for n in sales.walk()] == [(), (STORE, DAY), (STORE,), (CITY,)]
    assert (sales.children, stores.children) == ([weather, stores], [cities])


def test_a_cross_joined_node_sends_to_the_root():
    root, large, constant = node(STORE), node(STORE, rows=100), node()
    ordered(root, large, constant)
    assert (root.children, constant.key) == ([large, constant], ())


@pytest.mark.parametrize("seed", range(30))
def test_a_random_acyclic_join_gets_a_join_tree(seed):
    rng, nodes = random.Random(seed), [node(0, 1)]
    for i in range(1, 8):
        neighbour = list(rng.choice(nodes).keys)
        shared = rng.sample(neighbour, rng.randint(0, len(neighbour)))
        nodes.append(node(*shared, *range(2 * i, 2 * i + rng.randint(0, 2)), rows=rng.random()))
    order = ordered(*nodes)

    assert set(order.root.walk()) == set(nodes)
    for parent in nodes:
        assert set(parent.keys) <= set(path_to_the_root(order.lowest_variable(parent)))
        for child in parent.children:
            below = set(child.walk())
            inside = {variable for n in below for variable in n.keys}
            outside = {variable for n in nodes if n not in below for variable in n.keys}
            assert set(child.key) == inside & outside <= set(parent.keys)
