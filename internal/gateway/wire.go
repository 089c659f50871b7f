package gateway

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/memory"
)

const (
	// elementBytes is the most memory that one topic, partition or group of a request takes,
	// decoded and answered.
	elementBytes = 512
	// progressBytes is how much of a reply a client must take to show that it is still reading.
	progressBytes = 256 << 10
)

// readFrame reads one request, once the connection's claim has been granted its size.
func (c *conn) readFrame(ctx context.Context, limit int64) ([]byte, error) {
	var prefix [4]byte
	if _, err := io.ReadFull(c.in, prefix[:]); err != nil {
		return nil, err
	}
	size := int64(binary.BigEndian.Uint32(prefix[:]))
	if size > limit {
		if prefix[0] == 0x16 && prefix[1] == 3 {
			return nil, errors.New("the client speaks TLS, which needs --tls-cert and --tls-key")
		}
		return nil, fmt.Errorf("a request of %d bytes is over the limit of %d", size, limit)
	}
	if err := c.claim.Grow(ctx, size); err != nil {
		return nil, err
	}
	frame := make([]byte, size)
	c.claim.Idle(c.closeStalled)
	n, err := io.ReadFull(c.in, frame)
	if !c.claim.Busy() {
		return nil, errStalled
	} else if err != nil {
		return nil, fmt.Errorf("a request ends after %d of %d bytes: %w", n, size, err)
	}
	return frame, nil
}

// header is what every version of a request's header has.
type header struct {
	key, version  int16
	correlationID int32
	clientID      string
}

func parseHeader(frame []byte) (h header, rest []byte, err error) {
	r := kbin.Reader{Src: frame}
	h.key, h.version, h.correlationID = r.Int16(), r.Int16(), r.Int32()
	if id := r.NullableString(); id != nil {
		h.clientID = *id
	}
	if !r.Ok() {
		return h, nil, errors.New("a request's header is malformed")
	}
	return h, r.Src, nil
}

// decode reads a request whose key and version are supported, once the connection's claim has
// been granted the memory to decode and answer it.
func (c *conn) decode(ctx context.Context, h header, body []byte) (kmsg.Request, error) {
	req := kmsg.RequestForKey(h.key)
	req.SetVersion(h.version)
	if req.Key() == kmsg.ConsumerGroupHeartbeat.Int16() {
		return req, nil // it is refused whatever it says
	}
	elements, ok := countElements(req, body)
	if ok {
		// Each name is copied twice: into a string, and into the reply.
		if err := c.claim.Grow(ctx, 2*int64(len(body))+elements*elementBytes); err != nil {
			return nil, fmt.Errorf("a %s request: %w", kmsg.NameForKey(h.key), err)
		}
		r := kbin.Reader{Src: body}
		if req.IsFlexible() {
			kmsg.SkipTags(&r)
		}
		ok = r.Ok() && req.ReadFrom(r.Src) == nil
	}
	if !ok {
		return nil, fmt.Errorf("a %s request of version %d is malformed", kmsg.NameForKey(h.key), h.version)
	}
	return req, nil
}

func replyHeader(h header, flexible bool) []byte {
	head := kbin.AppendInt32(nil, h.correlationID)
	// A client must read ApiVersions before it knows which headers the server has.
	if flexible && h.key != kmsg.ApiVersions.Int16() {
		head = append(head, 0)
	}
	return head
}

func (c *conn) reply(h header, resp kmsg.Response) error {
	data := resp.AppendTo(replyHeader(h, resp.IsFlexible()))
	c.claim.Resize(int64(cap(data)))
	return c.writeFrame([][]byte{data}, c.claim)
}

// writeFrame sends one reply, whose memory is in claims. A slow link is served, but the budget
// closes a connection that takes nothing, to get that memory back.
func (c *conn) writeFrame(pieces [][]byte, claims ...*memory.Claim) error {
	size := record.Batches(pieces).Size()
	// The writer keeps its first error for Flush.
	_, _ = c.out.Write(kbin.AppendInt32(nil, int32(size)))
	sinceProgress := progressBytes
	for _, piece := range pieces {
		for part := range slices.Chunk(piece, progressBytes) {
			if sinceProgress >= progressBytes {
				sinceProgress = 0
				for _, claim := range claims {
					claim.Idle(c.closeStalled)
				}
			}
			n, _ := c.out.Write(part)
			sinceProgress += n
		}
	}
	err := c.out.Flush()
	for _, claim := range claims {
		if !claim.Busy() {
			err = errStalled
		}
	}
	if err == nil {
		c.metrics.SentBytes.Add(float64(4 + size))
	}
	return err
}
