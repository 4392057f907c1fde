"""A clustering plan that no one has started, as a runner leaves it when it is killed."""

from laketender.clustering.planner import plan_clustering
from laketender.clustering.policy import ClusteringPolicy
from laketender.settings import Run
from laketender.table.clustering_plan import encode_clustering_plan
from laketender.table.instant import Action
from laketender.transaction.transaction import request


def leave_plan(table, policy=None, change=lambda stored: stored):
    plan = plan_clustering(table.view(), policy or ClusteringPolicy(), Run(by_hand=True))
    with table.locked() as timeline:
        return request(table, timeline, Action.CLUSTERING, encode_clustering_plan(change(plan.stored(table.storage))))
