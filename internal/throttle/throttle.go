// Package throttle logs a recurring warning only now and then, since Kafka's clients retry at once.
package throttle

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"
)

// maxSubjects bounds the memory that clients can fill with names.
const maxSubjects = 1024

// Log is safe for concurrent use.
type Log struct {
	logger   *slog.Logger
	interval time.Duration

	mu     sync.Mutex
	logged map[warning]time.Time
}

type warning struct{ message, subject string }

// New returns a Log that repeats a warning after interval at the earliest.
func New(logger *slog.Logger, interval time.Duration) *Log {
	return &Log{logger: logger, interval: interval, logged: map[warning]time.Time{}}
}

// Warn logs message with attributes, unless it did so recently for the same subject.
func (l *Log) Warn(message, subject string, attributes ...slog.Attr) {
	key := warning{message, subject}
	l.mu.Lock()
	due := time.Since(l.logged[key]) >= l.interval
	if due {
		if len(l.logged) >= maxSubjects {
			clear(l.logged)
		}
		l.logged[key] = time.Now()
	}
	l.mu.Unlock()
	if due {
		l.logger.LogAttrs(context.Background(), slog.LevelWarn, message, attributes...)
	}
}

// Topic warns about a topic, which is the subject.
func (l *Log) Topic(message, topic string, err error, more ...slog.Attr) {
	l.Warn(message, topic, slices.Concat([]slog.Attr{slog.String("topic", topic)}, more, []slog.Attr{slog.String("error", err.Error())})...)
}
