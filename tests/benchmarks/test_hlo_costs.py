"""The cost benchmark's counting, on a program small enough to count by hand."""

from hlo_costs import Program

TEXT = """
%take (p0: u8[1000,100], p1: s32[2]) -> u8[2,100] {
  %p0 = u8[1000,100]{1,0} parameter(0)
  %p1 = s32[2]{0} parameter(1)
  ROOT %g = u8[2,100]{1,0} gather(%p0, %p1), metadata={op_name="batch/gather"}
}

%put (p0: f32[1000], p1: f32[1], p2: s32[]) -> f32[1000] {
  %p0 = f32[1000]{0} parameter(0)
  %p1 = f32[1]{0} parameter(1)
  %p2 = s32[] parameter(2)
  ROOT %d = f32[1000]{0} dynamic-update-slice(%p0, %p1, %p2)
}

%body (x: bf16[10]) -> bf16[10] {
  %x = bf16[10]{0} parameter(0)
  ROOT %copy = bf16[10]{0} copy(%x)
}

ENTRY %main (data: u8[1000,100]) -> f32[1000] {
  %data = u8[1000,100]{1,0} parameter(0)
  %rows = s32[2]{0} parameter(1)
  %history = f32[1000]{0} parameter(2)
  %index = s32[] parameter(3)
  %x = bf16[10]{0} parameter(4)
  %batch = u8[2,100]{1,0} fusion(%data, %rows), kind=kLoop, calls=%take
  %call = (f32[1]{0}, s8[4096]{0}) custom-call(%batch), metadata={op_name="product"}
  %loss = f32[1]{0} get-tuple-element(%call), index=0
  %open = bf16[10]{0} while(%x), condition=%c, body=%body, metadata={op_name="refresh"}
  %fixed = bf16[10]{0} while(%x), condition=%c, body=%body, backend_config={"known_trip_count":3}
  ROOT %logged = f32[1000]{0} fusion(%history, %loss, %index), kind=kLoop, calls=%put
}
"""


def test_only_the_bytes_that_move_are_counted():
    found = [(x.name, x.source, x.bytes) for x in Program(TEXT).kernels()]
    assert found == [
        ("batch", "batch/gather", 200 + 8 + 200),
        ("call", "product", 200 + 4),
        ("copy", "", 40),
        ("copy", "", 40),
        ("logged", "", 4 + 4 + 4 + 4),
    ]


def test_only_a_loop_of_unknown_length_waits_for_the_host():
    assert Program(TEXT).waits() == ["refresh"]
