package gateway

import (
	"context"
	"hash/maphash"
	"log/slog"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/wire"
)

const (
	// maxLoggedRefusals bounds what one connection remembers. Further refusals are logged now and then.
	maxLoggedRefusals = 1000
	// maxLoggedName is longer than any topic's name.
	maxLoggedName = 256
)

// audit remembers what has been logged for a connection, since clients repeat their requests.
// It is safe for concurrent use.
type audit struct {
	mu sync.Mutex
	// read and refused have hashes of names, which take less memory.
	read, refused map[uint64]struct{}
}

func shorten(name string) string { return name[:min(len(name), maxLoggedName)] }

// who describes the client, in the log.
func (c *conn) who(more ...slog.Attr) []slog.Attr {
	attributes := []slog.Attr{slog.String("client", c.address)}
	if c.user != nil && c.user.name != "" {
		attributes = append(attributes, slog.String("user", c.user.name))
	}
	return append(attributes, more...)
}

func (c *conn) log(level slog.Level, message string, attributes ...slog.Attr) {
	c.opts.Logger.LogAttrs(context.Background(), level, message, c.who(attributes...)...)
}

// logRead logs the first records that the connection is sent of a topic.
func (c *conn) logRead(topic string) {
	c.audit.mu.Lock()
	defer c.audit.mu.Unlock()
	key := maphash.String(c.seed, topic)
	if _, logged := c.audit.read[key]; !logged {
		c.audit.read[key] = struct{}{}
		c.log(slog.LevelInfo, "a client reads a topic", slog.String("topic", topic))
	}
}

// logRefusal logs the first time that the connection is refused a topic or a group.
func (c *conn) logRefusal(kind, name string) {
	c.audit.mu.Lock()
	defer c.audit.mu.Unlock()
	key, what := maphash.Comparable(c.seed, [2]string{kind, name}), slog.String(kind, shorten(name))
	switch _, logged := c.audit.refused[key]; {
	case logged:
	case len(c.audit.refused) < maxLoggedRefusals:
		c.audit.refused[key] = struct{}{}
		c.log(slog.LevelWarn, "refused access to a "+kind, what)
	default:
		c.warnings.Warn("refused access to more topics or groups than are logged", c.address, c.who(what)...)
	}
}

// mayUse reports whether the user may read a topic that it has named, and logs a refusal.
func (c *conn) mayUse(topic string) bool {
	allowed := c.user.allowed(topic)
	if !allowed {
		c.logRefusal("topic", topic)
	}
	return allowed
}

// explain logs why a program cannot do what it tries, once for all its connections.
func (c *conn) explain(message string, h wire.Header) {
	api, clientID := kmsg.NameForKey(h.Key), shorten(h.ClientID)
	c.explanations.Warn(message, strings.Join([]string{c.host, c.user.name, clientID, api}, "\x00"),
		c.who(slog.String("clientId", clientID), slog.String("request", api))...)
}
