package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/internal/memory"
	"github.com/tierlog/tierlog/internal/wire"
)

const (
	handshakeTimeout = 10 * time.Second
	// maxUnanswered bounds the requests that a client has sent ahead. A broker takes one at a time.
	maxUnanswered = 32
	// lingerTime lets a client read its last reply before a close, which unread requests would turn into a reset.
	lingerTime = time.Second
)

var errDraining = errors.New("the proxy is stopping")

// conn is one client and its connection to a broker. One goroutine relays the requests, and
// another the replies.
type conn struct {
	*Server
	client, broker *side
	address        string

	// calls are the requests that await their reply, in order. unanswered counts them too.
	calls      chan *call
	unanswered sync.WaitGroup
	// requestMemory belongs to the goroutine of the requests, and the other two to that of the replies.
	// workMemory is for what follows from a request's size: its decoded form, and answers without records.
	requestMemory, replyMemory, workMemory *memory.Claim

	// betweenRequests says that the drain may interrupt the read from the client.
	mu              sync.Mutex
	betweenRequests bool
	// bareTokens counts the SASL tokens still to come without a Kafka header.
	bareTokens int

	// orderly says that a close is no longer a reset.
	orderly atomic.Bool

	// replaying says that the broker has lately found one of the client's offsets out of range.
	replaying atomic.Bool
	history   connHistory
}

// call is a request that has gone to the broker.
type call struct {
	wire.Header
	// bare says that it is a SASL token without a header.
	bare bool
	// software is what an ApiVersions request has named.
	software string
	// maxBytes is a Fetch's own limit, which the request to the broker may have less of.
	maxBytes int32
	// request, if not nil, is what followed the client id. No other request is sent until this one is
	// answered, so the broker can be asked more meanwhile.
	request []byte
	arrived time.Time
}

func (s *Server) serveConn(socket net.Conn, brokerID int32) {
	s.metrics.Connections.Inc()
	defer s.metrics.Connections.Dec()
	defer socket.Close()
	wire.ResetOnClose(socket, true)
	c := &conn{
		Server: s, client: newSide(socket, socket), address: socket.RemoteAddr().String(), calls: make(chan *call, maxUnanswered),
		requestMemory: s.requests.NewClaim(), replyMemory: s.replies.NewClient().NewClaim(), workMemory: s.requests.NewOverdraft(),
	}
	err := c.connect(brokerID)
	if err == nil {
		err = c.relayAll()
	}
	level := slog.LevelWarn
	if wire.IsOrdinaryClose(err) || errors.Is(err, errDraining) || errors.Is(err, errUnreachable) || s.life.Err() != nil {
		level = slog.LevelDebug
	}
	s.opts.Logger.Log(s.life, level, "closed a connection", "client", c.address, "broker", brokerID, "reason", err)
}

var errUnreachable = errors.New("the broker cannot be reached")

func (c *conn) connect(brokerID int32) (err error) {
	if c.opts.TLS != nil {
		ctx, cancel := context.WithTimeout(c.draining, handshakeTimeout)
		defer cancel()
		secure := tls.Server(c.client.plain, c.opts.TLS)
		if err := secure.HandshakeContext(ctx); err != nil {
			return err
		}
		c.client = newSide(c.client.plain, secure)
	}
	c.broker, err = c.brokers.dial(c.draining, brokerID)
	if err != nil {
		c.metrics.BrokerErrors.Inc()
		c.warnings.Warn(errUnreachable.Error(), fmt.Sprint(brokerID), slog.Int("broker", int(brokerID)), slog.String("error", err.Error()))
		return errUnreachable
	}
	return nil
}

// relayAll returns the reason for which the connection has ended.
func (c *conn) relayAll() error {
	ctx, end := context.WithCancelCause(c.life)
	defer context.AfterFunc(ctx, c.closeBoth)()
	defer context.AfterFunc(c.draining, c.interruptIdleRead)()

	var replies sync.WaitGroup
	replies.Go(func() {
		end(c.guarded(func() error { return c.relayReplies(ctx) }))
		for range c.calls {
			c.unanswered.Done()
		}
		c.history.close()
		c.replyMemory.Release()
		c.workMemory.Release()
	})
	err := c.guarded(func() error { return c.relayRequests(ctx) })
	if errors.Is(err, errDraining) {
		c.unanswered.Wait()
		c.linger()
	}
	end(err)
	c.closeBoth()
	close(c.calls)
	replies.Wait()
	c.requestMemory.Release()
	return context.Cause(ctx)
}

// closeInOrder is for when the client has had an answer, or the broker itself has closed in order.
func (c *conn) closeInOrder() {
	if !c.orderly.Swap(true) {
		wire.ResetOnClose(c.client.plain, false)
	}
}

func (c *conn) closeBoth() {
	c.client.close()
	c.broker.close()
}

// guarded keeps a panic to one connection.
func (c *conn) guarded(relay func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			c.opts.Logger.Error("panic while serving a client", "client", c.address, "error", cause, "stack", string(debug.Stack()))
			err = errors.New("a fault in the proxy")
		}
	}()
	return relay()
}

// nextRequestSize waits for the client's next request, unless the drain begins.
func (c *conn) nextRequestSize() (int64, error) {
	c.setBetweenRequests(true)
	if c.draining.Err() != nil {
		return 0, errDraining
	}
	size, err := wire.PeekSize(c.client.in, c.opts.MaxRequestBytes)
	c.setBetweenRequests(false)
	if c.draining.Err() != nil {
		return 0, errDraining
	}
	return size, err
}

func (c *conn) setBetweenRequests(between bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.betweenRequests = between
}

func (c *conn) interruptIdleRead() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.betweenRequests {
		_ = c.client.plain.SetReadDeadline(time.Unix(1, 0))
	}
}

// linger tells the client that no more replies come, and waits briefly for it to close.
func (c *conn) linger() {
	_ = c.client.plain.SetDeadline(time.Now().Add(lingerTime))
	if tcp, ok := c.client.plain.(*net.TCPConn); ok && c.orderly.Load() && tcp.CloseWrite() == nil {
		_, _ = io.Copy(io.Discard, tcp)
	}
}
