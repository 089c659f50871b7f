package testenv

import (
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"testing"
	"time"
)

// Request is what a Proxy saw of one HTTP request.
type Request struct {
	Method    string
	Path      string // /bucket/key
	Query     string
	Range     string
	BodyBytes int64 // the request's Content-Length

	// These two are set once the store has answered.
	Status     int
	ReplyBytes int64 // the reply's Content-Length, whether or not the client reads it all
}

// IsWrite reports whether the request can change the store.
func (r Request) IsWrite() bool { return r.Method != http.MethodGet && r.Method != http.MethodHead }

// Verdict is what a Proxy does with a request or a reply.
type Verdict int

// The verdicts.
const (
	Pass        Verdict = iota // hand it on
	Cut                        // close the client's connection
	Unavailable                // answer 503
)

// Hooks decide on each request. They run concurrently, and may block to hold
// a request up. A nil hook passes everything.
type Hooks struct {
	Before func(Request) Verdict // the store has not seen the request
	After  func(Request) Verdict // the store has acted, and the client has not heard
}

// Proxy stands in front of an HTTP server, to count and disturb its requests.
type Proxy struct {
	URL string // the endpoint to give the client

	target    *url.URL
	transport http.RoundTripper

	mu       sync.Mutex
	hooks    Hooks
	requests []*Request
}

// StartProxy starts a proxy for the http URL target. It stops when the test ends.
func StartProxy(t testing.TB, target string) *Proxy {
	t.Helper()
	parsed, err := url.Parse(target)
	must(t, err)
	p := &Proxy{target: parsed, transport: ProxyTransport(t)}
	server := httptest.NewServer(http.HandlerFunc(p.serve))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	p.URL = server.URL
	return p
}

// SetHooks replaces the hooks. The zero Hooks ends every disturbance.
func (p *Proxy) SetHooks(hooks Hooks) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hooks = hooks
}

// Delay sets hooks that hold each request for d, as a distant store would.
func (p *Proxy) Delay(d time.Duration) {
	p.SetHooks(Hooks{Before: func(Request) Verdict {
		time.Sleep(d)
		return Pass
	}})
}

// CutOff sets hooks that let no further request through.
func (p *Proxy) CutOff() {
	p.SetHooks(Hooks{Before: func(Request) Verdict { return Cut }})
}

// Take returns the requests that have arrived since the last call, in order.
func (p *Proxy) Take() []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	var taken []Request
	for _, r := range p.requests {
		taken = append(taken, *r)
	}
	p.requests = nil
	return taken
}

var errWithheld = errors.New("a hook withheld the reply")

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	seen := &Request{
		Method: r.Method, Path: r.URL.Path, Query: r.URL.RawQuery,
		Range: r.Header.Get("Range"), BodyBytes: r.ContentLength,
	}
	p.mu.Lock()
	p.requests = append(p.requests, seen)
	hooks := p.hooks
	p.mu.Unlock()

	if verdict := consult(hooks.Before, *seen); verdict != Pass {
		fail(w, verdict)
		return
	}
	verdict := Cut // also what the client gets if the store cannot be reached
	forwarder := httputil.ReverseProxy{
		Transport: p.transport,
		ErrorLog:  log.New(io.Discard, "", 0), // Clients that vanish are expected.
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(p.target)
			r.Out.Host = r.In.Host // The request's signature covers it.
		},
		ModifyResponse: func(reply *http.Response) error {
			p.mu.Lock()
			seen.Status, seen.ReplyBytes = reply.StatusCode, reply.ContentLength
			p.mu.Unlock()
			verdict = consult(hooks.After, *seen)
			if verdict != Pass {
				return errWithheld
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { fail(w, verdict) },
	}
	forwarder.ServeHTTP(w, r)
}

func consult(hook func(Request) Verdict, r Request) Verdict {
	if hook == nil {
		return Pass
	}
	return hook(r)
}

func fail(w http.ResponseWriter, verdict Verdict) {
	if verdict != Unavailable {
		panic(http.ErrAbortHandler)
	}
	w.WriteHeader(http.StatusServiceUnavailable)
}

// ProxyTransport carries a proxy's requests to a store. Its connections are closed when the test ends.
func ProxyTransport(t testing.TB) http.RoundTripper {
	transport := &http.Transport{MaxIdleConnsPerHost: 128, DisableCompression: true}
	t.Cleanup(transport.CloseIdleConnections)
	return proxyTransport{transport}
}

type proxyTransport struct{ *http.Transport }

// RoundTrip closes the connection after a conditional write. MinIO hangs up after a 412 without
// saying so, and the next request on that connection would get a fault that no test has asked for.
func (p proxyTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodPut && r.Header.Get("If-Match")+r.Header.Get("If-None-Match") != "" {
		r = r.Clone(r.Context())
		r.Close = true
	}
	return p.Transport.RoundTrip(r)
}
