package proxy

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"net"
	"time"
)

const (
	// peekBytes is each side's read buffer, which must hold a request's header.
	peekBytes = 8 << 10
	// copyBytes is the buffer of a frame that is passing. What is larger goes from socket to socket in the kernel.
	copyBytes = 64 << 10
	// writeTimeout ends a connection whose other side takes nothing, as a broker's connections.max.idle.ms does.
	writeTimeout = 10 * time.Minute
)

// side is the connection to a client or to a broker.
type side struct {
	// socket is plain, or TLS on top of it.
	plain, socket net.Conn
	in            *bufio.Reader
}

func newSide(plain, socket net.Conn) *side {
	return &side{plain: plain, socket: socket, in: bufio.NewReaderSize(socket, peekBytes)}
}

// close ends any read or write at once. Closing TLS would wait for the other side.
func (s *side) close() { s.plain.Close() }

// Write gives each call its own deadline.
func (s *side) Write(p []byte) (int, error) {
	s.allowWrite()
	return s.socket.Write(p)
}

// allowWrite sets the deadline. That fails only if the write does.
func (s *side) allowWrite() { _ = s.plain.SetWriteDeadline(time.Now().Add(writeTimeout)) }

// copier passes the bytes of one frame on, without holding all of it. After an error it does nothing.
type copier struct {
	from, to *side
	buffer   []byte
	// left is what is still to be read of the frame.
	left int64
	err  error
}

var errFrameEnds = errors.New("a frame ends before its content does")

// relayFrame passes on the frame of the given size that is next on from. visit, if not nil, may
// go through it first, from after its size.
func (s *Server) relayFrame(from, to *side, size int64, visit func(*copier)) error {
	buffer := s.buffers.Get().(*[copyBytes]byte)
	defer s.buffers.Put(buffer)
	c := &copier{from: from, to: to, buffer: buffer[:0], left: 4 + size}
	c.take(4)
	if visit != nil {
		visit(c)
	}
	c.skip(c.left)
	c.flush()
	return c.err
}

func (c *copier) flush() {
	if c.err == nil && len(c.buffer) > 0 {
		_, c.err = c.to.Write(c.buffer)
	}
	c.buffer = c.buffer[:0]
}

// take returns the next n bytes, at most copyBytes. They may be changed until the next call.
func (c *copier) take(n int) []byte {
	if len(c.buffer)+n > copyBytes {
		c.flush()
	}
	taken := c.buffer[len(c.buffer):][:n]
	if c.err == nil && int64(n) > c.left {
		c.err = errFrameEnds
	}
	if c.err == nil {
		_, c.err = io.ReadFull(c.from.in, taken)
	}
	if c.err != nil {
		clear(taken)
		return taken
	}
	c.buffer, c.left = c.buffer[:len(c.buffer)+n], c.left-int64(n)
	return taken
}

// skip passes the next n bytes on without a look.
func (c *copier) skip(n int64) {
	if c.err == nil && n > c.left {
		c.err = errFrameEnds
	}
	if n > copyBytes && c.from.socket == c.from.plain && c.to.socket == c.to.plain {
		n -= int64(len(c.take(c.from.in.Buffered())))
		c.flush()
		if c.err == nil {
			c.to.allowWrite()
			_, c.err = io.CopyN(c.to.plain, c.from.plain, n) // on Linux this is splice(2)
		}
		c.left -= n
		return
	}
	for n > 0 && c.err == nil {
		n -= int64(len(c.take(int(min(n, int64(cmp.Or(copyBytes-len(c.buffer), copyBytes)))))))
	}
}

func (c *copier) remaining() int64 { return c.left }

func (c *copier) ok() bool { return c.err == nil }
