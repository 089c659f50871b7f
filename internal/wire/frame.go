// Package wire reads and writes Kafka's requests and replies for a server, within its memory budget.
package wire

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/memory"
	"github.com/tierlog/tierlog/internal/pause"
	"github.com/tierlog/tierlog/internal/throttle"
)

// progressBytes is how much of a reply a client must take to show that it is still reading.
const progressBytes = 256 << 10

// ErrStalled is the error of a read or a write that the budget has ended.
var ErrStalled = errors.New("the client left a request unfinished or a reply unread, and its memory was taken back")

// PeekSize returns the size of the next frame, and leaves all of it in r.
func PeekSize(r *bufio.Reader, limit int64) (int64, error) {
	prefix, err := r.Peek(4)
	if err != nil {
		return 0, err
	}
	size := int64(binary.BigEndian.Uint32(prefix))
	switch {
	case size <= limit:
		return size, nil
	case prefix[0] == 0x16 && prefix[1] == 3:
		return 0, errors.New("the client speaks TLS, which needs --tls-cert and --tls-key")
	}
	return 0, fmt.Errorf("a request of %d bytes is over the limit of %d", size, limit)
}

// ReadFrame reads the frame whose size PeekSize gave, once claim has been granted that much more. If the
// budget needs the memory back meanwhile, it calls abort, which must end the read.
func ReadFrame(ctx context.Context, r *bufio.Reader, size int64, claim *memory.Claim, abort func()) ([]byte, error) {
	if err := claim.Grow(ctx, size); err != nil {
		return nil, err
	}
	_, _ = r.Discard(4) // they are buffered
	frame := make([]byte, size)
	claim.Idle(abort)
	n, err := io.ReadFull(r, frame)
	if !claim.Busy() {
		return nil, ErrStalled
	} else if err != nil {
		return nil, fmt.Errorf("a frame ends after %d of %d bytes: %w", n, size, err)
	}
	return frame, nil
}

// WriteFrame sends one reply, whose memory is in claims, and returns its size. A slow link is served, but if the
// client takes nothing and the budget needs the memory back, it calls abort, which must end the write.
//
// w is an empty buffer in front of socket. A large reply bypasses it, unless the socket has TLS.
func WriteFrame(socket net.Conn, w *bufio.Writer, pieces [][]byte, abort func(), claims ...*memory.Claim) (_ int, err error) {
	size := record.Batches(pieces).Size()
	pieces = append([][]byte{kbin.AppendInt32(nil, int32(size))}, pieces...)
	var sinceProgress int
	wrote := func(bytes int) {
		if sinceProgress += bytes; sinceProgress >= progressBytes {
			sinceProgress = 0
			for _, claim := range claims {
				claim.Idle(abort)
			}
		}
	}
	wrote(progressBytes) // the wait for the client begins
	if tcp, ok := socket.(*net.TCPConn); ok && size > w.Size() {
		err = gather(tcp, pieces, wrote)
	} else {
		for _, piece := range pieces {
			for part := range slices.Chunk(piece, progressBytes) {
				n, _ := w.Write(part) // the writer keeps its first error for Flush
				wrote(n)
			}
		}
		err = w.Flush()
	}
	for _, claim := range claims {
		if !claim.Busy() {
			err = ErrStalled
		}
	}
	return 4 + size, err
}

// IsOrdinaryClose reports whether err only means that the other side left or was idle.
func IsOrdinaryClose(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, os.ErrDeadlineExceeded) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// Accept calls serve for each connection to listener, until that is closed. It closes a connection for which
// slots, a semaphore that several listeners may share, has no room. serve runs in a goroutine of running.
func Accept(ctx context.Context, listener net.Listener, slots chan struct{}, running *sync.WaitGroup, warnings *throttle.Log, serve func(net.Conn)) {
	for {
		socket, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			// An error such as "too many open files" passes when a client leaves.
			warnings.Warn("cannot accept a connection", "", slog.String("error", err.Error()))
			pause.For(ctx, time.Second)
			continue
		}
		select {
		case slots <- struct{}{}:
			running.Go(func() {
				serve(socket)
				<-slots
			})
		default:
			ResetOnClose(socket, true)
			socket.Close()
			warnings.Warn("refusing connections: raise --max-connections, or run another instance", "", slog.Int("limit", cap(slots)))
		}
	}
}

// ResetOnClose chooses whether a socket ends with a reset, also if the process is killed. Clients try again
// after a reset. franz-go takes an orderly close before its first answer for a wrong setting, and fails its records.
func ResetOnClose(socket net.Conn, reset bool) {
	linger := -1
	if reset {
		linger = 0
	}
	if tcp, ok := socket.(*net.TCPConn); ok {
		_ = tcp.SetLinger(linger) // it fails only if the socket is closed
	}
}
