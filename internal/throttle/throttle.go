// Package throttle logs a recurring warning only now and then, since Kafka's clients retry at once.
package throttle

import (
	"context"
	"log/slog"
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

// Partition warns about a partition, with its topic as the subject. The number is -1 for a whole topic.
func (l *Log) Partition(message, topic string, partition int32, err error) {
	l.Warn(message, topic, slog.String("topic", topic), slog.Int("partition", int(partition)), slog.String("error", err.Error()))
}
