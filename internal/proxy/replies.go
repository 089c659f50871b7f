package proxy

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/memory"
	"github.com/tierlog/tierlog/internal/wire"
)

const (
	// ownCorrelationID marks the requests that the proxy sends on a client's connection.
	ownCorrelationID = math.MinInt32
	smallReplyBytes  = 32 << 10
)

func (c *conn) relayReplies(ctx context.Context) error {
	for {
		size, err := wire.PeekSize(c.broker.in, math.MaxInt32)
		if errors.Is(err, io.EOF) {
			c.closeInOrder()
		}
		if err != nil {
			return err
		}
		select {
		case next, open := <-c.calls:
			if !open {
				return context.Cause(ctx)
			}
			if err := c.relayReply(ctx, next, size); err != nil {
				return err
			}
		default:
			return errors.New("the broker has sent a reply to no request: check that --command-config matches its listener")
		}
	}
}

func (c *conn) relayReply(ctx context.Context, asked *call, size int64) (err error) {
	defer func() {
		c.replyMemory.Release()
		c.workMemory.Release()
		if err != nil { // before another request is sent
			c.closeBoth()
		} else if asked.Key != kmsg.ApiVersions.Int16() {
			c.closeInOrder()
		}
		c.unanswered.Done()
	}()
	if asked.bare {
		return c.relayFrame(c.broker, c.client, size, nil)
	}
	if err := c.checkCorrelation(asked.CorrelationID, size); err != nil {
		return err
	}
	var change func(context.Context, *call, reply) ([][]byte, error)
	switch kmsg.Key(asked.Key) {
	case kmsg.Fetch:
		return c.relayFetchReply(ctx, asked, size)
	case kmsg.ListOffsets:
		change = c.correctOffsets
	case kmsg.DeleteRecords:
		change = c.noteDeletions
	case kmsg.ApiVersions:
		change = c.limitVersions
	case kmsg.Metadata:
		change = c.advertiseInMetadata
	case kmsg.FindCoordinator, kmsg.DescribeCluster, kmsg.Produce, kmsg.ShareFetch, kmsg.ShareAcknowledge:
		change = c.advertiseInReply
	default:
		return c.relayFrame(c.broker, c.client, size, nil)
	}
	whole, err := c.readReply(ctx, asked.Header, size, c.claimFor(size))
	if err != nil {
		return err
	}
	pieces, err := change(ctx, asked, whole)
	if err != nil {
		return fmt.Errorf("the reply to %s: %w", kmsg.NameForKey(asked.Key), err)
	}
	return c.send(pieces)
}

func (c *conn) checkCorrelation(id int32, size int64) error {
	head, err := c.broker.in.Peek(int(min(4+size, 8)))
	if err == nil && (size < 4 || int32(binary.BigEndian.Uint32(head[4:])) != id) {
		return errors.New("the broker's reply belongs to another request")
	}
	return err
}

// reply is a whole frame from the broker.
type reply struct {
	header, body []byte
}

func (r reply) unchanged() [][]byte { return [][]byte{r.header, r.body} }

// claimFor keeps a small reply, such as a producer's, from waiting behind those with records.
func (c *conn) claimFor(size int64) *memory.Claim {
	if size <= smallReplyBytes {
		return c.workMemory
	}
	return c.replyMemory
}

// readReply reads the next frame from the broker into claim.
func (c *conn) readReply(ctx context.Context, asked wire.Header, size int64, claim *memory.Claim) (reply, error) {
	frame, err := wire.ReadFrame(ctx, c.broker.in, size, claim, c.broker.close)
	if err != nil {
		return reply{}, err
	}
	r := kbin.Reader{Src: frame}
	r.Int32()
	if asked.ReplyHasTags() {
		kmsg.SkipTags(&r)
	}
	return reply{frame[:len(frame)-len(r.Src)], r.Src}, r.Complete()
}

// send writes a reply to the client. more is the memory of any archived batches in it.
func (c *conn) send(pieces [][]byte, more ...*memory.Claim) error {
	out := c.writers.Get().(*bufio.Writer)
	defer c.writers.Put(out)
	out.Reset(c.client)
	c.client.allowWrite()
	_, err := wire.WriteFrame(c.client.socket, out, pieces, c.client.close, append(more, c.replyMemory, c.workMemory)...)
	out.Reset(nil)
	return err
}

// ask sends the broker a request of the proxy's own, as the client. It may be called only for a call whose request is kept.
func (c *conn) ask(ctx context.Context, req kmsg.Request, asked *call, claim *memory.Claim) (reply, error) {
	frame := kmsg.NewRequestFormatter(kmsg.FormatterClientID(asked.ClientID)).AppendRequest(nil, req, ownCorrelationID)
	if _, err := c.broker.Write(frame); err != nil {
		return reply{}, err
	}
	size, err := wire.PeekSize(c.broker.in, math.MaxInt32)
	if err == nil {
		err = c.checkCorrelation(ownCorrelationID, size)
	}
	if err != nil {
		return reply{}, err
	}
	return c.readReply(ctx, wire.Header{Key: req.Key(), Version: req.GetVersion()}, size, claim)
}

// askFor is ask for a reply that is decoded into resp.
func (c *conn) askFor(ctx context.Context, req kmsg.Request, asked *call, resp kmsg.Response) error {
	whole, err := c.ask(ctx, req, asked, c.workMemory)
	if err != nil {
		return err
	}
	resp.SetVersion(req.GetVersion())
	return resp.ReadFrom(whole.body)
}
