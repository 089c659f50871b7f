package gateway

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// largeRequestBytes is more than a consumer of a few hundred partitions sends.
const largeRequestBytes = 16 << 10

// readFrame reads one request. It allocates as bytes arrive, since the length prefix may lie.
func readFrame(r io.Reader, limit int64) ([]byte, error) {
	var prefix [4]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
		return nil, err
	}
	size := int64(binary.BigEndian.Uint32(prefix[:]))
	if size > limit {
		if prefix[0] == 0x16 && prefix[1] == 3 {
			return nil, errors.New("the client speaks TLS, which needs --tls-cert and --tls-key")
		}
		return nil, fmt.Errorf("a request of %d bytes is over the limit of %d", size, limit)
	}
	frame := bytes.NewBuffer(make([]byte, 0, min(size, largeRequestBytes)+bytes.MinRead))
	if n, err := io.CopyN(frame, r, size); err != nil {
		return nil, fmt.Errorf("a request ends after %d of %d bytes: %w", n, size, err)
	}
	return frame.Bytes(), nil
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

// decode reads a request whose key and version are supported.
func (s *Server) decode(h header, body []byte) (kmsg.Request, error) {
	// kmsg checks an array's length against the bytes left, but an element takes
	// far more than a byte of memory. Only one large request may try that at a time.
	if len(body) > largeRequestBytes {
		s.decoding.Lock()
		defer s.decoding.Unlock()
	}
	req := kmsg.RequestForKey(h.key)
	req.SetVersion(h.version)
	r := kbin.Reader{Src: body}
	if req.IsFlexible() {
		kmsg.SkipTags(&r)
	}
	if !r.Ok() || req.ReadFrom(r.Src) != nil {
		return nil, fmt.Errorf("a %s request of version %d is malformed", kmsg.NameForKey(h.key), h.version)
	}
	return req, nil
}

func (c *conn) reply(h header, resp kmsg.Response) error {
	head := kbin.AppendInt32(nil, h.correlationID)
	// A client must read ApiVersions before it knows which headers the server has.
	if resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16() {
		head = append(head, 0)
	}
	if fetch, ok := resp.(*kmsg.FetchResponse); ok {
		return c.writeFrame(fetchPieces(head, fetch)...)
	}
	return c.writeFrame(resp.AppendTo(head))
}

func (c *conn) writeFrame(pieces ...[]byte) error {
	size := 0
	for _, piece := range pieces {
		size += len(piece)
	}
	// The writer keeps its first error for Flush.
	_, _ = c.out.Write(kbin.AppendInt32(nil, int32(size)))
	for _, piece := range pieces {
		_, _ = c.out.Write(piece)
	}
	return c.out.Flush()
}

// fetchPieces is resp.AppendTo(b) for versions 4 to 12, in pieces that refer to
// the batches: a copy would double what a reply takes of the memory budget.
func fetchPieces(b []byte, resp *kmsg.FetchResponse) (pieces [][]byte) {
	appendLen, appendString, noTags := kbin.AppendArrayLen, kbin.AppendString, []byte(nil)
	if resp.IsFlexible() {
		appendLen, appendString, noTags = kbin.AppendCompactArrayLen, kbin.AppendCompactString, []byte{0}
	}
	b = kbin.AppendInt32(b, resp.ThrottleMillis)
	if resp.Version >= 7 {
		b = kbin.AppendInt32(kbin.AppendInt16(b, resp.ErrorCode), resp.SessionID)
	}
	b = appendLen(b, len(resp.Topics))
	for _, topic := range resp.Topics {
		b = appendLen(appendString(b, topic.Topic), len(topic.Partitions))
		for _, p := range topic.Partitions {
			b = kbin.AppendInt16(kbin.AppendInt32(b, p.Partition), p.ErrorCode)
			b = kbin.AppendInt64(kbin.AppendInt64(b, p.HighWatermark), p.LastStableOffset)
			if resp.Version >= 5 {
				b = kbin.AppendInt64(b, p.LogStartOffset)
			}
			if p.AbortedTransactions == nil {
				b = appendLen(b, -1)
			} else {
				b = appendLen(b, len(p.AbortedTransactions))
			}
			for _, aborted := range p.AbortedTransactions {
				b = append(kbin.AppendInt64(kbin.AppendInt64(b, aborted.ProducerID), aborted.FirstOffset), noTags...)
			}
			if resp.Version >= 11 {
				b = kbin.AppendInt32(b, p.PreferredReadReplica)
			}
			// No batches are written as empty and not as null, which some clients cannot read.
			b = appendLen(b, len(p.RecordBatches))
			if len(p.RecordBatches) > 0 {
				pieces, b = append(pieces, b, p.RecordBatches), b[len(b):]
			}
			b = append(b, noTags...)
		}
		b = append(b, noTags...)
	}
	return append(pieces, append(b, noTags...))
}
