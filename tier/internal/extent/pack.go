package extent

import (
	"bytes"
	"context"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	"github.com/tierlog/tierlog/tier/internal/bucketio"
	"github.com/tierlog/tierlog/tier/internal/keyring"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// ErrOtherBytes says that batches do not give the object that was archived.
var ErrOtherBytes = errors.New("the available batches do not match the manifest's checksums")

// Packing says how to store batches. With the zero value they are stored raw.
type Packing struct {
	Compression manifest.Compression
	// Key, if not nil, encrypts them.
	Key *keyring.Key
}

// Raw reports whether the batches are stored as they are, in format 1.
func (p Packing) Raw() bool { return p == Packing{} }

// KeyID is empty without a Key.
func (p Packing) KeyID() string {
	if p.Key == nil {
		return ""
	}
	return p.Key.ID
}

// Content is a .log and its index, ready for upload. It must be closed, which may be done more than once.
type Content struct {
	Body interface {
		io.ReaderAt
		bucketio.Summed
	}
	Index *Index

	compression manifest.Compression
	packed      *packedBody
}

// Describe sets the fields of e that say how it is stored.
func (c Content) Describe(e *manifest.Extent) {
	c.Index.Describe(e)
	e.Compression = c.compression
}

// InMemory reports whether the .log is packed, and so is small enough for one request.
func (c Content) InMemory() bool { return c.packed != nil }

// Close frees the memory of a packed .log.
func (c Content) Close() {
	if c.packed != nil {
		c.packed.close()
	}
}

// Pack makes the .log that is to be stored under key, from the batches that the Writer's index x
// was built from. It may wait until earlier ones are closed. Unless it is encrypted, a .log that
// compression does not shrink stays raw.
func (c *Codec) Pack(ctx context.Context, key string, batches io.ReaderAt, x *Index, how Packing) (Content, error) {
	raw := Content{Body: body{batches, x}, Index: x, compression: how.Compression}
	if how.Key == nil && (how.Compression == "" || x.producerCompressed()) {
		return raw, nil
	}
	salt := make([]byte, saltSize)
	if how.Key != nil {
		_, _ = rand.Read(salt) // documented never to fail
	}
	packed, err := c.pack(ctx, key, raw, how, salt)
	if err == nil && how.Key == nil && packed.Index.StoredSize() >= x.Size() {
		packed.Close()
		return raw, nil
	}
	return packed, err
}

// PackAgain is Pack for a lost or damaged .log whose header is l, or nil if it was raw. It returns
// ErrOtherBytes unless it has made the same bytes, since other ones would reuse the nonces.
func (c *Codec) PackAgain(ctx context.Context, batches io.ReaderAt, x *Index, l *Layout) (_ Content, err error) {
	raw, how := Content{Body: body{batches, x}, Index: x}, Packing{Compression: l.Compression()}
	if l == nil {
		return raw, nil
	}
	if l.KeyID() != "" {
		how.Key, err = c.keys.Find(l.KeyID())
		if err != nil {
			return Content{}, err
		}
	}
	packed, err := c.pack(ctx, l.name(), raw, how, l.salt())
	if err == nil && !bytes.Equal(packed.Index.layout.header, l.header) {
		packed.Close()
		return Content{}, ErrOtherBytes
	}
	return packed, err
}

func (c *Codec) pack(ctx context.Context, key string, raw Content, how Packing, salt []byte) (_ Content, err error) {
	x := raw.Index
	if x.Size() > maxPackedSize || len(key) > maxNameSize {
		return Content{}, fmt.Errorf("%s is too large to be compressed or encrypted", key)
	}
	p := packer{Codec: c, raw: raw, how: how, identity: identityOf(key, x, how, salt)}
	if how.Key != nil {
		p.aead, err = how.Key.Cipher(salt)
		if err != nil {
			return Content{}, err
		}
	}
	out := &packedBody{codec: c, reserved: min(x.Size(), packedBudget)}
	if err := c.budget.Acquire(ctx, out.reserved); err != nil {
		return Content{}, context.Cause(ctx)
	}
	layout, err := p.writeTo(ctx, out)
	if err == nil {
		x, err = x.Packed(layout)
	}
	if err != nil {
		out.close()
		return Content{}, err
	}
	out.keepReserved(blockStart(len(out.buffers)))
	return Content{Body: out, Index: x, compression: how.Compression, packed: out}, nil
}

// identityOf returns a header up to its table of frames.
func identityOf(key string, x *Index, how Packing, salt []byte) []byte {
	var flags uint16
	keyID := make([]byte, keyring.IDSize)
	if how.Compression != "" {
		flags |= flagZstd
	}
	if how.Key != nil {
		flags |= flagEncrypted
		keyID, _ = hex.DecodeString(how.Key.ID) // the keyring has made it
	}
	be := binary.BigEndian
	header := be.AppendUint16(be.AppendUint16([]byte(packedMagic), manifest.Version), flags)
	header = be.AppendUint64(be.AppendUint64(be.AppendUint32(header, BlockSize), uint64(x.Size())), uint64(x.end))
	header = be.AppendUint16(append(append(header, keyID...), salt...), uint16(len(key)))
	return append(header, key...)
}

// packer turns the blocks of one extent into frames.
type packer struct {
	*Codec
	raw      Content
	how      Packing
	identity []byte
	aead     cipher.AEAD
}

func (p packer) writeTo(ctx context.Context, out *packedBody) (_ *Layout, err error) {
	x, be := p.raw.Index, binary.BigEndian
	block, spare := p.newBuffer(), p.newBuffer()
	defer func() {
		p.buffers.Put(block)
		p.buffers.Put(spare)
	}()
	header := bytes.Clone(p.identity)
	for i := range x.Blocks() {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		frame, err := p.frame(i, block[:min(BlockSize, x.Size()-blockStart(i))], spare)
		if err != nil {
			return nil, err
		}
		header = be.AppendUint32(be.AppendUint32(header, uint32(len(frame))), manifest.Checksum(frame))
		if &frame[0] == &block[0] {
			out.adopt(block, frame)
			block = p.newBuffer()
		} else {
			out.add(frame)
		}
	}
	out.layout, err = parseLayout(be.AppendUint32(header, manifest.Checksum(header)))
	return out.layout, err
}

// frame reads block i, and returns its frame in either buffer.
func (p packer) frame(i int, block []byte, spare *buffer) ([]byte, error) {
	if _, err := p.raw.Body.ReadAt(block, blockStart(i)); err != nil {
		return nil, err
	}
	frame := block
	if p.how.Compression != "" && !p.raw.Index.compressedByProducer[i] {
		encoder, err := p.encoder()
		if err != nil {
			return nil, err
		}
		if smaller := encoder.EncodeAll(block, spare[:0]); len(smaller) < len(block) {
			frame = smaller
		}
	}
	if p.aead != nil {
		frame = p.aead.Seal(frame[:0], nonce(i), frame, p.identity)
	}
	return frame, nil
}
