package gateway

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/gateway/topics"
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
	socket  net.Conn
	in      *bufio.Reader
	out     *bufio.Writer
	host    string
	session *topics.Session
	// user is nil until the client has authenticated.
	user          *user
	login         login
	loginDeadline time.Time
}

func (s *Server) serveConn(ctx context.Context, socket net.Conn) {
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	client := socket.RemoteAddr().String()
	defer func() {
		if cause := recover(); cause != nil {
			s.opts.Logger.Error("panic while serving a client", "client", client, "error", cause, "stack", string(debug.Stack()))
		}
	}()
	c := &conn{Server: s, socket: socket, session: s.topics.NewSession(), loginDeadline: time.Now().Add(s.opts.LoginTimeout)}
	defer c.session.Close()
	c.host, _, _ = net.SplitHostPort(client)
	if s.opts.Users == nil {
		c.user = anonymous()
	}

	err, level := c.serve(ctx), slog.LevelWarn
	if ctx.Err() != nil || isOrdinaryClose(err) {
		level = slog.LevelDebug
	}
	s.opts.Logger.Log(ctx, level, "closed a connection", "client", client, "reason", err)
}

// isOrdinaryClose reports whether err only means that the client left or was idle.
func isOrdinaryClose(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, os.ErrDeadlineExceeded) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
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
		c.socket = secure
	}
	c.in, c.out = bufio.NewReaderSize(c.socket, bufferBytes), bufio.NewWriterSize(deadlineWriter{c}, bufferBytes)
	for {
		limit, deadline := c.opts.MaxRequestBytes, time.Now().Add(c.opts.IdleTimeout)
		if c.user == nil {
			limit, deadline = min(limit, loginRequestBytes), c.loginDeadline
		}
		if err := c.socket.SetReadDeadline(deadline); err != nil {
			return err
		}
		frame, err := readFrame(c.in, limit)
		if err != nil {
			return err
		}
		if c.login.bare {
			err = c.bareToken(frame)
		} else {
			err = c.answer(ctx, frame)
		}
		if err != nil {
			return err
		}
	}
}

// answer replies to one request. An error closes the connection.
func (c *conn) answer(ctx context.Context, frame []byte) error {
	h, body, err := parseHeader(frame)
	if err != nil {
		return err
	}
	key := kmsg.Key(h.key)
	if !c.supports(h.key, h.version) {
		if key == kmsg.ApiVersions {
			c.metrics.Requests.WithLabelValues(key.Name()).Inc()
			return c.reply(h, c.versionTooNew())
		}
		return fmt.Errorf("request %d (%s) is not supported at version %d", h.key, key.Name(), h.version)
	}
	c.metrics.Requests.WithLabelValues(key.Name()).Inc()
	if c.user == nil && key != kmsg.ApiVersions && key != kmsg.SASLHandshake && key != kmsg.SASLAuthenticate {
		c.metrics.AuthFailures.Inc()
		return fmt.Errorf("%s came before authentication: the client needs SASL settings", key.Name())
	}
	req, err := c.decode(h, body)
	if err != nil {
		return err
	}
	switch req := req.(type) {
	case *kmsg.ApiVersionsRequest:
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
	resp, release, err := c.dispatch(ctx, h, req)
	if release != nil {
		defer release()
	}
	if ctx.Err() != nil {
		// A reply that was cancelled midway may be incomplete, so it is not sent.
		return context.Cause(ctx)
	} else if err != nil {
		return err
	}
	resp.SetVersion(h.version)
	return c.reply(h, resp)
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

// deadlineWriter gives each piece of a reply its own deadline, so that a slow link
// is served and a stalled one is not.
type deadlineWriter struct{ *conn }

func (w deadlineWriter) Write(p []byte) (written int, err error) {
	const pieceBytes = 1 << 20
	for written < len(p) {
		if err := w.socket.SetWriteDeadline(time.Now().Add(w.opts.WriteTimeout)); err != nil {
			return written, err
		}
		n, err := w.socket.Write(p[written:min(len(p), written+pieceBytes)])
		written += n
		w.metrics.SentBytes.Add(float64(n))
		if err != nil {
			return written, err
		}
	}
	return written, nil
}
