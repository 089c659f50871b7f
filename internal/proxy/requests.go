package proxy

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/wire"
)

const (
	// maxFetchVersion is the last whose reply does not end with brokers' addresses. A large reply passes
	// before its end is seen, and its size comes first.
	maxFetchVersion = 15
	// replayingFetchBytes bounds the live part of a reply that is held for archived batches to be put in.
	replayingFetchBytes = 8 << 20
)

// versions returns the versions of a request that pass the proxy. A later one may name brokers in a way that it
// does not know. The range is empty for an unknown request.
func versions(key int16) (least, most int16) {
	switch req := kmsg.RequestForKey(key); req.(type) {
	case nil:
		return 0, -1
	case *kmsg.FetchRequest:
		return 4, maxFetchVersion // earlier ones cannot carry today's batches
	case *kmsg.ListOffsetsRequest:
		return 1, 11
	case *kmsg.DeleteRecordsRequest:
		return 0, 2
	default:
		return 0, req.MaxVersion()
	}
}

func (c *conn) relayRequests(ctx context.Context) error {
	for {
		size, err := c.nextRequestSize()
		if err == nil {
			err = c.relayRequest(ctx, size)
		}
		if err != nil {
			return err
		}
	}
}

func (c *conn) relayRequest(ctx context.Context, size int64) error {
	if c.bareTokens > 0 {
		c.bareTokens--
		c.expect(&call{bare: true})
		return c.relayFrame(c.client, c.broker, size, nil)
	}
	// Changing the peeked bytes changes what is passed on.
	head, err := c.client.in.Peek(int(min(4+size, peekBytes)))
	if err != nil {
		return err
	}
	h, rest, err := wire.ParseHeader(head[4:])
	if err != nil {
		return err
	}
	next, key, keep := &call{Header: h, arrived: time.Now()}, kmsg.Key(h.Key), false
	if least, most := versions(h.Key); key == kmsg.ApiVersions && h.Version > most {
		// The broker then answers at version 0, with the versions to use.
		next.Version = 0
		binary.BigEndian.PutUint16(head[6:], math.MaxInt16)
	} else if h.Version < least || h.Version > most {
		return fmt.Errorf("request %d (%s) does not pass the proxy at version %d", h.Key, key.Name(), h.Version)
	}
	c.metrics.Requests.WithLabelValues(key.Name()).Inc()

	fields := kbin.Reader{Src: rest}
	if next.NewRequest().IsFlexible() {
		kmsg.SkipTags(&fields)
	}
	switch key {
	case kmsg.Produce:
		if !expectsReply(h.Version, &fields) && fields.Ok() {
			return c.relayFrame(c.client, c.broker, size, nil)
		}
	case kmsg.Fetch:
		// A small request costs nothing to keep, and saves a replay's first round trip.
		keep = c.replaying.Load() || 4+size <= peekBytes
		err = c.adjustFetch(next, &fields)
	case kmsg.ListOffsets, kmsg.DeleteRecords:
		keep = true
	case kmsg.ApiVersions:
		if next.Version >= 3 {
			next.software = fields.CompactString()
		}
	case kmsg.SASLHandshake:
		if h.Version == 0 {
			c.bareTokens, err = tokensOf(fields.String())
		}
	}
	switch {
	case !fields.Ok():
		return h.Malformed()
	case err != nil:
		return err
	case keep:
		return c.relayKept(ctx, next, size)
	}
	c.expect(next)
	return c.relayFrame(c.client, c.broker, size, nil)
}

func (c *conn) expect(next *call) {
	c.unanswered.Add(1)
	c.calls <- next
}

// relayKept passes on a request that is needed again for its reply, and waits until that has been sent.
func (c *conn) relayKept(ctx context.Context, next *call, size int64) error {
	defer c.requestMemory.Release()
	frame, err := wire.ReadFrame(ctx, c.client.in, size, c.requestMemory, c.client.close)
	if err != nil {
		return err
	}
	_, next.request, _ = wire.ParseHeader(frame) // it has been parsed before
	c.expect(next)
	_, err = c.broker.Write(append(kbin.AppendInt32(make([]byte, 0, 4+size), int32(size)), frame...))
	if err == nil {
		c.unanswered.Wait()
	}
	return err
}

// expectsReply reads a Produce request up to its acks.
func expectsReply(version int16, fields *kbin.Reader) bool {
	if version >= 9 {
		fields.CompactNullableBytes() // the transactional id
	} else if version >= 3 {
		fields.NullableString()
	}
	return fields.Int16() != 0
}

// tokensOf returns how many tokens a client sends for a SASL mechanism. After version 0 of the handshake
// they have no header, and nothing else tells them from requests.
func tokensOf(mechanism string) (int, error) {
	switch {
	case mechanism == "PLAIN", mechanism == "OAUTHBEARER":
		return 1, nil
	case strings.HasPrefix(mechanism, "SCRAM-"):
		return 2, nil
	}
	return 0, fmt.Errorf("the SASL mechanism %.40q cannot cross the proxy", mechanism)
}

// adjustFetch changes a Fetch request in place. It turns fetch sessions off, since an incremental request
// leaves out offsets that the proxy may need. Clients accept being given no session.
func (c *conn) adjustFetch(fetch *call, fields *kbin.Reader) error {
	if fetch.Version < 15 {
		fields.Int32() // the replica id
	}
	limits := fields.Span(13) // the wait, the least and the most bytes, and the isolation level
	if !fields.Ok() {
		return nil
	}
	fetch.maxBytes = int32(binary.BigEndian.Uint32(limits[8:]))
	if c.replaying.Load() { // the other half is for the archive
		binary.BigEndian.PutUint32(limits[8:], uint32(min(int64(fetch.maxBytes/2), replayingFetchBytes, c.replies.MaxShare()/2)))
	}
	if fetch.Version < 7 {
		return nil
	}
	session := fields.Span(8) // its id and its epoch
	if !fields.Ok() {
		return nil
	}
	if epoch := int32(binary.BigEndian.Uint32(session[4:])); epoch > 0 {
		return errors.New("the client continues a fetch session, which the proxy never gives")
	}
	copy(session, kbin.AppendInt32(kbin.AppendInt32(nil, 0), -1))
	return nil
}
