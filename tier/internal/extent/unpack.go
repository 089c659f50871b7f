package extent

import (
	"context"
	"crypto/cipher"
	"errors"
	"fmt"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// Open is for an object of which only Key and Stored are known. It reads the object's first bytes,
// and sets its Size and, if it is packed, its Layout. The result has the size of a raw object after an error.
func (o Object) Open(ctx context.Context) (Object, error) {
	o.Size, o.Layout, o.packed = o.Stored, nil, false
	if o.Stored < int64(len(packedMagic)) {
		return o, nil
	}
	var damage error
	for range 2 { // the network may have damaged it
		first, _, err := bucketio.ReadAll(ctx, o.Bucket, o.Key, bucket.GetOptions{Length: min(o.Stored, maxHeaderSize)}, maxHeaderSize)
		switch {
		case errors.Is(err, bucket.ErrRange):
			return o, o.cutShort(0)
		case err != nil:
			return o, NotEOF(err)
		case first[0] != packedMagic[0]:
			return o, nil
		}
		var l *Layout
		l, damage = parseLayout(first)
		switch {
		case errors.Is(damage, manifest.ErrNewerFormat):
			return o, fmt.Errorf("%s: %w", o.Key, damage)
		case damage == nil && l.name() != o.Key && !o.Renamed:
			damage = fmt.Errorf("it was stored as %q", l.name())
		case damage == nil:
			return o.With(l), nil
		}
	}
	return o, o.damaged(0, damage)
}

// OpenAs is Open for a packed object, whose header must be the one that e names.
func (o Object) OpenAs(ctx context.Context, e manifest.Extent) (Object, error) {
	o, err := o.Open(ctx)
	if err == nil && (o.Layout == nil || o.Layout.checksum() != e.CRC) {
		err = o.damaged(0, errors.New("its header is not the one that was archived"))
	}
	return o, err
}

// With returns the object as a packed one with the given header.
func (o Object) With(l *Layout) Object {
	o.Size, o.Layout, o.packed = l.Size(), l, true
	return o
}

// Packed reports whether the object's blocks are compressed or encrypted.
func (o Object) Packed() bool { return o.packed }

// unpacker reads the frames of a packed object.
type unpacker struct {
	Object
	aead  cipher.AEAD
	frame *buffer
}

// streamPacked is Stream for an object whose Layout is known.
func (o Object) streamPacked(ctx context.Context, first int, blocks [][]byte, checked func(i int) error) (int, error) {
	u := unpacker{Object: o}
	if id := o.Layout.KeyID(); id != "" {
		key, err := o.Codec.keys.Find(id)
		if err == nil {
			u.aead, err = key.Cipher(o.Layout.salt())
		}
		if err != nil {
			return 0, fmt.Errorf("%s is encrypted: %w", o.Key, err)
		}
	}
	u.frame = o.Codec.newBuffer()
	defer o.Codec.buffers.Put(u.frame)
	present := len(blocks)
	for present > 0 && o.storedAt(first+present) > o.Stored {
		present--
	}
	done, err := o.readStored(ctx, first, present, o.Layout.frameCRC, func(i int) []byte { return u.frameOf(first + i) }, func(i int) error {
		if blocks[i] == nil {
			blocks[i] = make([]byte, o.Span(first+i, first+i+1))
		}
		err := u.unpack(ctx, first+i, blocks[i])
		if err == nil && checked != nil {
			err = checked(i)
		}
		return err
	})
	if err == nil && done < len(blocks) {
		err = o.cutShort(o.storedAt(first + done))
	}
	return done, err
}

func (u unpacker) frameOf(block int) []byte { return u.frame[:u.storedAt(block+1)-u.storedAt(block)] }

// unpack checks the frame that was just read, and fills its block.
func (u unpacker) unpack(ctx context.Context, number int, block []byte) error {
	frame := u.frameOf(number)
	compressed := int64(len(frame))-u.Layout.overhead() < int64(len(block))
	opened := block
	if compressed {
		opened = frame
	}
	err := u.check(ctx, number, frame, func() bool {
		if u.aead == nil {
			return manifest.Checksum(frame) == u.Layout.frameCRC(number)
		}
		// The tag catches all that the checksum would.
		_, err := u.aead.Open(opened[:0], nonce(number), frame, u.Layout.identity())
		return err == nil
	})
	switch {
	case err != nil:
		return err
	case compressed:
		return u.inflate(number, frame[:int64(len(frame))-u.Layout.overhead()], block)
	case u.aead == nil:
		copy(block, frame)
	}
	return nil
}

// inflate never writes past block, and refuses a frame that states a greater size before it decodes it.
func (u unpacker) inflate(number int, frame, block []byte) error {
	decoder, err := u.Codec.decoder()
	if err != nil {
		return err
	}
	inflated, err := decoder.DecodeAll(frame, block[:0:len(block)])
	if err != nil || len(inflated) != len(block) {
		return u.damaged(u.storedAt(number), fmt.Errorf("the block there does not inflate to its %d bytes", len(block)))
	}
	copy(block, inflated) // in case the decoder has moved them
	return nil
}
