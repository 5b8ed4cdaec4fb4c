DEVICE = "cpu"


def prepare():
    return None
