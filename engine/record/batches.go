package record

import "iter"

// Batches is consecutive whole batches, in pieces that need not end where a batch does.
// The pieces may be shared with other readers: copy them before changing them.
type Batches [][]byte

// Size is the sum of the pieces' lengths.
func (b Batches) Size() (size int) {
	for _, piece := range b {
		size += len(piece)
	}
	return size
}

// Cut returns the first n bytes and the rest, without copying them.
func (b Batches) Cut(n int) (head, rest Batches) {
	for len(b) > 0 && n > 0 {
		piece := b[0]
		b = b[1:]
		if n < len(piece) {
			return append(head, piece[:n]), append(Batches{piece[n:]}, b...)
		}
		head, n = append(head, piece), n-len(piece)
	}
	return head, append(rest, b...) // a new slice, which does not keep head's pieces in memory
}

// Headers yields the first HeaderSize bytes of each batch, valid until the next is yielded.
// It checks the lengths and no CRC, and ends after an error.
func (b Batches) Headers() iter.Seq2[Batch, error] {
	return func(yield func(Batch, error) bool) {
		header := make(Batch, HeaderSize)
		piece, position := 0, 0
		for left := b.Size(); left > 0; {
			for position >= len(b[piece]) {
				piece, position = piece+1, position-len(b[piece])
			}
			n := copy(header, b[piece][position:])
			for next := piece + 1; n < HeaderSize && next < len(b); next++ {
				n += copy(header[n:], b[next])
			}
			size, err := BatchSize(header[:n])
			if err == nil && size > left {
				err = cutOff(size, int64(left))
			}
			if err != nil {
				yield(nil, err)
				return
			}
			if !yield(header, nil) {
				return
			}
			position, left = position+size, left-size
		}
	}
}
