package gateway

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime/debug"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/memory"
	"github.com/tierlog/tierlog/internal/replay"
	"github.com/tierlog/tierlog/internal/wire"
)

const (
	// loginRequestBytes bounds a request from a client that has not authenticated.
	loginRequestBytes = 4 << 10
	// bufferBytes is each connection's buffer, in each direction.
	bufferBytes = 8 << 10
)

// conn is one client. Its requests are answered one at a time, in order.
type conn struct {
	*Server
	// socket is plain, with TLS on top of it if the gateway requires that.
	socket, plain net.Conn
	in            *bufio.Reader
	out           *bufio.Writer
	address, host string
	// software is the name that the client gave in ApiVersions, if any.
	software string
	session  *replay.Session
	// claim is the memory of the request that is being answered, and of its reply without any batches.
	claim *memory.Claim
	audit audit
	// user is nil until the client has authenticated.
	user          *user
	login         login
	loginDeadline time.Time
}

// newConn returns a conn, which must be closed.
func (s *Server) newConn(socket net.Conn) *conn {
	c := &conn{
		Server: s, socket: socket, plain: socket, address: socket.RemoteAddr().String(),
		session: s.replay.NewSession(socket.RemoteAddr().String()), claim: s.budget.NewClaim(), loginDeadline: time.Now().Add(s.opts.LoginTimeout),
		audit: audit{read: map[uint64]struct{}{}, refused: map[uint64]struct{}{}},
	}
	c.host, _, _ = net.SplitHostPort(c.address)
	if s.opts.Users == nil {
		c.user = anonymous()
	}
	return c
}

func (c *conn) close() {
	c.plain.Close()
	c.session.Close()
	c.claim.Release()
}

// closeStalled ends a read or a write that waits for the client. Closing TLS would wait for it too.
func (c *conn) closeStalled() { c.plain.Close() }

func (s *Server) serveConn(ctx context.Context, socket net.Conn) {
	c := s.newConn(socket)
	defer c.close()
	defer context.AfterFunc(ctx, c.closeStalled)()
	defer func() {
		if cause := recover(); cause != nil {
			s.opts.Logger.Error("panic while serving a client", "client", c.address, "error", cause, "stack", string(debug.Stack()))
		}
	}()
	err, level := c.serve(ctx), slog.LevelWarn
	if ctx.Err() != nil || wire.IsOrdinaryClose(err) || errors.Is(err, errCredentials) {
		level = slog.LevelDebug
	}
	if errors.Is(err, wire.ErrStalled) {
		s.metrics.Stalled.Inc()
	}
	c.log(level, "closed a connection", slog.String("reason", err.Error()))
}

// serve answers requests until the connection must end, and returns the reason.
func (c *conn) serve(ctx context.Context) error {
	if c.opts.TLS != nil {
		secure := tls.Server(c.socket, c.opts.TLS)
		if err := secure.SetDeadline(c.loginDeadline); err != nil {
			return err
		}
		if err := secure.HandshakeContext(ctx); err != nil {
			return err
		}
		if err := secure.SetDeadline(time.Time{}); err != nil {
			return err
		}
		c.socket = secure
	}
	c.in, c.out = bufio.NewReaderSize(c.socket, bufferBytes), bufio.NewWriterSize(c.socket, bufferBytes)
	for {
		limit, deadline := c.opts.MaxRequestBytes, time.Now().Add(c.opts.IdleTimeout)
		if c.user == nil {
			limit, deadline = min(limit, loginRequestBytes), c.loginDeadline
		}
		if err := c.socket.SetReadDeadline(deadline); err != nil {
			return err
		}
		size, err := wire.PeekSize(c.in, limit)
		if err != nil {
			return err
		}
		frame, err := wire.ReadFrame(ctx, c.in, size, c.claim, c.closeStalled)
		if err != nil {
			return err
		}
		if c.login.bare {
			err = c.bareToken(frame)
		} else {
			err = c.answer(ctx, frame)
		}
		c.claim.Release()
		if err != nil {
			return err
		}
	}
}

// answer replies to one request. An error closes the connection.
func (c *conn) answer(ctx context.Context, frame []byte) error {
	arrived := time.Now()
	h, body, err := wire.ParseHeader(frame)
	if err := cmp.Or(err, c.followUsers()); err != nil {
		return err
	}
	key := kmsg.Key(h.Key)
	if !c.supports(h.Key, h.Version) {
		if key == kmsg.ApiVersions {
			c.metrics.Requests.WithLabelValues(key.Name()).Inc()
			return c.reply(h, c.versionTooNew())
		}
		return fmt.Errorf("request %d (%s) is not supported at version %d", h.Key, key.Name(), h.Version)
	}
	c.metrics.Requests.WithLabelValues(key.Name()).Inc()
	if c.user == nil && key != kmsg.ApiVersions && key != kmsg.SASLHandshake && key != kmsg.SASLAuthenticate {
		c.metrics.AuthFailures.Inc()
		return fmt.Errorf("%s came before authentication: the client needs SASL settings", key.Name())
	}
	req := h.NewRequest()
	if key != kmsg.ConsumerGroupHeartbeat { // it is refused whatever it says
		req, err = h.Decode(ctx, body, c.claim)
		if err != nil {
			return err
		}
	}
	switch req := req.(type) {
	case *kmsg.ApiVersionsRequest:
		c.software = strings.Clone(shorten(req.ClientSoftwareName))
		return c.reply(h, &kmsg.ApiVersionsResponse{Version: req.Version, ApiKeys: c.apis, FinalizedFeaturesEpoch: -1})
	case *kmsg.SASLHandshakeRequest:
		resp, err := c.handshake(req)
		return errors.Join(c.reply(h, resp), err)
	case *kmsg.SASLAuthenticateRequest:
		resp, err := c.authenticate(req)
		return errors.Join(c.reply(h, resp), err)
	}

	ctx, stop := c.untilDisconnect(ctx)
	defer stop()
	if fetch, ok := req.(*kmsg.FetchRequest); ok {
		return c.fetch(ctx, h, fetch, arrived)
	}
	resp, err := c.dispatch(ctx, h, req)
	if ctx.Err() != nil {
		// A reply that was cancelled midway may be incomplete, so it is not sent.
		return context.Cause(ctx)
	} else if err != nil {
		return err
	}
	resp.SetVersion(h.Version)
	return c.reply(h, resp)
}

func (c *conn) reply(h wire.Header, resp kmsg.Response) error {
	data := resp.AppendTo(h.ReplyHeader())
	c.claim.Resize(int64(cap(data)))
	return c.writeFrame([][]byte{data}, c.claim)
}

func (c *conn) writeFrame(pieces [][]byte, claims ...*memory.Claim) error {
	size, err := wire.WriteFrame(c.socket, c.out, pieces, c.closeStalled, claims...)
	if err == nil {
		c.metrics.SentBytes.Add(float64(size))
	}
	return err
}

// untilDisconnect returns a context that ends when the client disconnects. To notice
// that, it peeks past any pipelined requests, up to the size of the read buffer.
// Nothing else may read from the connection until stop has returned.
func (c *conn) untilDisconnect(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	// Setting a deadline fails only on a closed socket, and then so does the read.
	_ = c.socket.SetReadDeadline(time.Time{})
	done := make(chan struct{})
	go func() {
		defer close(done)
		for c.in.Buffered() < c.in.Size() {
			if _, err := c.in.Peek(c.in.Buffered() + 1); err != nil {
				cancel(err)
				return
			}
		}
	}()
	return ctx, func() {
		_ = c.socket.SetReadDeadline(time.Unix(1, 0))
		<-done
		cancel(nil)
	}
}
