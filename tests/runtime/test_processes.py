from pulseid.runtime.processes import free_port


def test_a_port_is_not_drawn_again_before_its_service_can_start():
    assert len({free_port() for _ in range(100)}) == 100
