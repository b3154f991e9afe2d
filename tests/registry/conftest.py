from tests.edge.conftest import rig as rig
