package wire

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/memory"
)

// ElementBytes is the most memory that one topic, partition or group of a request takes,
// decoded and answered.
const ElementBytes = 512

// Header is what every version of a request's header has.
type Header struct {
	Key, Version  int16
	CorrelationID int32
	ClientID      string
}

// ParseHeader returns the header of a request, and what follows its client id.
func ParseHeader(frame []byte) (h Header, rest []byte, err error) {
	r := kbin.Reader{Src: frame}
	h.Key, h.Version, h.CorrelationID = r.Int16(), r.Int16(), r.Int32()
	if id := r.NullableString(); id != nil {
		h.ClientID = *id
	}
	if !r.Ok() {
		return h, nil, errors.New("a request's header is malformed")
	}
	return h, r.Src, nil
}

// NewRequest returns an empty request of the header's key, which kmsg must know, and version.
func (h Header) NewRequest() kmsg.Request {
	req := kmsg.RequestForKey(h.Key)
	req.SetVersion(h.Version)
	return req
}

// Malformed returns the error for a request that cannot be read.
func (h Header) Malformed() error {
	return fmt.Errorf("a %s request of version %d is malformed", kmsg.NameForKey(h.Key), h.Version)
}

// Decode reads the rest of a request, once claim has been granted the memory to decode and answer it.
func (h Header) Decode(ctx context.Context, rest []byte, claim *memory.Claim) (kmsg.Request, error) {
	req := h.NewRequest()
	elements, ok := countElements(req, rest)
	if !ok {
		return nil, h.Malformed()
	}
	// Each name is copied twice: into a string, and into the reply.
	if err := claim.Grow(ctx, 2*int64(len(rest))+elements*ElementBytes); err != nil {
		return nil, fmt.Errorf("a %s request: %w", kmsg.NameForKey(h.Key), err)
	}
	r := kbin.Reader{Src: rest}
	if req.IsFlexible() {
		kmsg.SkipTags(&r)
	}
	if !r.Ok() || req.ReadFrom(r.Src) != nil {
		return nil, h.Malformed()
	}
	return req, nil
}

// ReplyHasTags reports whether the header of the reply ends with tagged fields. That of ApiVersions never
// does: a client must read it before it knows which headers the server has.
func (h Header) ReplyHasTags() bool {
	return h.Key != kmsg.ApiVersions.Int16() && h.NewRequest().IsFlexible()
}

// ReplyHeader returns the header of the reply.
func (h Header) ReplyHeader() []byte {
	head := kbin.AppendInt32(nil, h.CorrelationID)
	if h.ReplyHasTags() {
		head = append(head, 0)
	}
	return head
}
