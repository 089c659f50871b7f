package benchmarks

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"log"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/time/rate"
)

// The slow link makes an HTTP server on loopback about as far away as S3. It holds
// each request for 30 ms, and moves at most 80 MB/s on each connection. It shares the
// cores with what is measured, so it relays bytes without parsing more than a message's
// length, and lets the kernel copy them.
const (
	latency        = 30 * time.Millisecond
	bytesPerSecond = 80e6
	pieceBytes     = 256 << 10
)

// slowLinkCommand is the first argument that makes the test binary run the slow link.
const slowLinkCommand = "slowlink"

// TestMain gives the slow link a process of its own, so that its CPU time is counted apart.
func TestMain(m *testing.M) {
	if len(os.Args) == 5 && os.Args[1] == slowLinkCommand {
		total, err := strconv.ParseFloat(os.Args[4], 64)
		if err != nil {
			log.Fatal(err)
		}
		serveSlowLink(os.Args[2], os.Args[3], rate.NewLimiter(rate.Limit(total), 2*pieceBytes))
	}
	m.Run()
}

// serveSlowLink never returns. total limits all its connections together.
func serveSlowLink(addr, target string, total *rate.Limiter) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		log.Fatal(err)
	}
	for {
		client, err := listener.Accept()
		if err != nil {
			log.Fatal(err)
		}
		go link(client, target, total)
	}
}

func link(client net.Conn, target string, total *rate.Limiter) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	ended := make(chan error, 2)
	go func() { ended <- relay(server, client, latency, total) }()
	go func() { ended <- relay(client, server, 0, total) }()
	if err := <-ended; errors.Is(err, errChunked) {
		log.Fatal(err)
	}
}

var errChunked = errors.New("a message has no Content-Length")

// relay copies HTTP messages, other than the replies to HEAD.
func relay(to, from net.Conn, delay time.Duration, total *rate.Limiter) error {
	in := bufio.NewReader(from)
	for {
		head, length, err := readHead(in)
		if err != nil {
			return err
		}
		time.Sleep(delay)
		// What has been read of the body goes with the head.
		moved := min(int64(in.Buffered()), length)
		if _, err := io.CopyN(head, in, moved); err != nil {
			return err
		}
		if _, err := head.WriteTo(to); err != nil {
			return err
		}
		for start := time.Now(); moved < length; {
			piece := min(pieceBytes, length-moved)
			moved += piece
			time.Sleep(time.Until(start.Add(time.Duration(float64(moved) / bytesPerSecond * float64(time.Second)))))
			time.Sleep(total.ReserveN(time.Now(), int(piece)).Delay())
			if _, err := io.CopyN(to, from, piece); err != nil {
				return err
			}
		}
	}
}

func readHead(in *bufio.Reader) (head *bytes.Buffer, length int64, err error) {
	head = new(bytes.Buffer)
	for line := ""; line != "\r\n" && err == nil; {
		line, err = in.ReadString('\n')
		head.WriteString(line)
		switch name, value, _ := strings.Cut(line, ":"); strings.ToLower(name) {
		case "content-length":
			length, err = strconv.ParseInt(strings.TrimSpace(value), 10, 64)
		case "transfer-encoding":
			err = errChunked
		}
	}
	return head, length, err
}
