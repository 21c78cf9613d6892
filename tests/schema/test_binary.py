from protolint.schema.binary import binary_class


def test_binary_classes_have_caffes_defaults_and_encoding():
    solver = binary_class("SolverParameter")()
    assert (solver.type, solver.solver_mode, solver.test_initialization) == ("SGD", 1, True)
    datum = binary_class("Datum")(channels=1, data=b"ab", label=7)
    assert datum.SerializeToString() == b"\x08\x01\x22\x02ab\x28\x07"
