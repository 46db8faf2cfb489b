"""The least that is a .pte: one method, from four floats to four floats."""

import flatbuffers


def pte(payload, delegated=True, operators=()):
    builder = flatbuffers.Builder()

    def table(offsets, bytes_=()):
        builder.StartObject(9)
        for slot, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        for slot, value in bytes_:
            builder.PrependUint8Slot(slot, value, 0)
        return builder.EndObject()

    def vector(prepend, *items):
        builder.StartVector(4, len(items), 4)
        for item in items:
            prepend(item)
        return builder.EndVector()

    offset, number = builder.PrependUOffsetTRelative, builder.PrependInt32
    tensor = table({2: vector(number, 4), 3: builder.CreateByteVector(b"\0")}, [(0, 6)])
    values = vector(offset, table({1: tensor}, [(0, 5)]))
    delegates = vector(offset, *([table({0: builder.CreateString("XnnpackBackend")})] if delegated else []))
    kernels = vector(offset, *(table({0: builder.CreateString(each)}) for each in operators))
    name, first = builder.CreateString("forward"), vector(number, 0)
    builder.Finish(
        table({1: vector(offset, table({0: name, 2: values, 3: first, 4: first, 6: kernels, 7: delegates}))}), b"ET12"
    )
    return bytes(builder.Output()) + payload.encode() + b"\0"
