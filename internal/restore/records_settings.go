package restore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/pause"
)

const (
	timestampType   = "message.timestamp.type"
	createTime      = "CreateTime"
	logAppendTime   = "LogAppendTime"
	maxMessageBytes = "max.message.bytes"

	// maxBatchBytes is within Kafka's defaults for brokers and consumers.
	maxBatchBytes = 1_000_000
	// applyDelay allows for a broker that shows a new setting just before its logs use it.
	applyDelay = time.Second
)

// settings changes those settings of a topic that would alter or refuse restored records, and puts
// them back. It changes one only when a record needs that, since a managed cluster may not allow it.
// It is safe for concurrent use.
type settings struct {
	target  *target
	journal *journal
	kafka   *kgo.Client
	topic   string
	warn    func(format string, args ...any)

	mu             sync.Mutex
	found          topicConfigs
	changed        map[string]string
	timestampsKept bool
}

func (s *settings) describe(ctx context.Context, from kmsg.Requestor) (topicConfigs, error) {
	reply, err := configsRequest(s.topic).RequestWith(ctx, from)
	if err != nil {
		return topicConfigs{}, err
	}
	configs, err := configsReply(reply)
	return configs, needsACL(err, "DESCRIBE_CONFIGS", s.topic)
}

// load reads the settings, and refuses a topic whose retention is not unlimited. It waits
// a little for that, since a broker learns of a change after it is acknowledged.
func (s *settings) load(ctx context.Context) error {
	var limited string
	err := retryFor(ctx, 2*applyDelay, func() (err error) {
		limited = ""
		s.found, err = s.describe(ctx, s.kafka)
		for _, key := range []string{retentionMs, retentionBytes} {
			if err == nil && retentionLimit(s.found.effective[key]) < math.MaxInt64 {
				limited = key
				return fmt.Errorf("%s is limited", key)
			}
		}
		return err
	})
	if limited != "" {
		return topicErrorf("topic %q has %s=%s, which may delete records as they are restored: set it to %s, keep tools that manage topic configs off, and run this again",
			s.topic, limited, s.found.effective[limited], unlimited)
	}
	return err
}

// batchLimit is the size of the batches to produce. It leaves room for a codec that makes them larger.
func (s *settings) batchLimit() int {
	limit := maxBatchBytes
	for _, key := range []string{maxMessageBytes, "segment.bytes", "internal.segment.bytes"} {
		if n, err := strconv.Atoi(s.found.effective[key]); err == nil && n > 0 {
			limit = min(limit, n-n/32)
		}
	}
	return limit
}

// keepTimestamps must succeed before a batch is sent. LogAppendTime replaces timestamps
// without an error, so this waits until every broker has stopped using it.
func (s *settings) keepTimestamps(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var relaxed bool
	s.journal.with(func(p *progress) { _, relaxed = p.Relaxed[timestampType] })
	if s.timestampsKept || !relaxed && s.found.effective[timestampType] != logAppendTime {
		return nil
	}
	if err := s.relax(ctx, timestampType, createTime, "so that the records keep their timestamps"); err != nil {
		return err
	}
	err := retryFor(ctx, changeTimeout, func() error {
		brokers, err := s.target.admin.ListBrokers(ctx)
		for _, broker := range brokers {
			configs, err := s.describe(ctx, s.kafka.Broker(int(broker.NodeID)))
			if err != nil {
				return err
			} else if configs.effective[timestampType] == logAppendTime {
				return fmt.Errorf("broker %d still has %s=%s", broker.NodeID, timestampType, logAppendTime)
			}
		}
		return err
	})
	if err == nil && !pause.For(ctx, applyDelay) {
		err = ctx.Err()
	}
	s.timestampsKept = err == nil
	return err
}

// admit changes the settings for which a broker has refused a chunk, or returns the refusal if there are none.
func (s *settings) admit(ctx context.Context, c *chunk, refusal error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case errors.Is(refusal, kerr.InvalidTimestamp):
		// Which of these exist depends on Kafka's version.
		err := refusal
		for _, key := range []string{"message.timestamp.before.max.ms", "message.timestamp.after.max.ms", "message.timestamp.difference.max.ms"} {
			if retentionLimit(s.found.effective[key]) == math.MaxInt64 {
				continue
			}
			err = s.relax(ctx, key, strconv.FormatInt(math.MaxInt64, 10), "as the broker refused a record's timestamp")
			if err != nil {
				break
			}
		}
		return err
	case errors.Is(refusal, kerr.MessageTooLarge):
		// The topic's compression.type may store the batch with another codec, or none.
		size := max(len(c.batch), c.plainBytes)
		raised, _ := strconv.Atoi(s.changed[maxMessageBytes])
		if size += size/32 + 1024; int64(size) > retentionLimit(s.found.effective[maxMessageBytes]) {
			return s.relax(ctx, maxMessageBytes, strconv.Itoa(max(size, raised)), "as the broker refused a record's size")
		}
	case errors.Is(refusal, kerr.InvalidRecord) && c.keyless && compacts(s.found.effective[cleanupPolicy]):
		return s.relax(ctx, cleanupPolicy, "delete", "as a compacted topic refuses records without a key; the cleaner removes those afterwards")
	}
	return refusal
}

// relax changes a setting, after it has stored what to put back.
func (s *settings) relax(ctx context.Context, key, value, why string) error {
	if s.changed[key] == value {
		return nil
	}
	var own *string
	if override, ok := s.found.overrides[key]; ok {
		own = &override
	}
	change := []kadm.AlterConfig{{Name: key, Value: &value}}
	if err := s.target.alter(ctx, s.topic, change, true); err != nil {
		return fmt.Errorf("%s must be %s for now, %s: %w", key, value, why, err)
	}
	s.journal.with(func(p *progress) {
		if p.Relaxed == nil {
			p.Relaxed = map[string]*string{}
		}
		if _, relaxedEarlier := p.Relaxed[key]; !relaxedEarlier {
			p.Relaxed[key] = own
		}
	})
	if err := s.journal.save(ctx); err != nil {
		return err
	}
	if err := s.target.alter(ctx, s.topic, change, false); err != nil {
		return err
	}
	if _, again := s.changed[key]; !again {
		s.warn("%s: %s is changed until its records are written, %s", s.topic, key, why)
	}
	s.changed[key] = value
	return nil
}

// putBack undoes what this run and earlier ones have relaxed.
func (s *settings) putBack(ctx context.Context) error {
	var changes []kadm.AlterConfig
	s.journal.with(func(p *progress) {
		for _, key := range slices.Sorted(maps.Keys(p.Relaxed)) {
			change := kadm.AlterConfig{Name: key, Value: p.Relaxed[key]}
			if change.Value == nil {
				change.Op = kadm.DeleteConfig
			}
			changes = append(changes, change)
		}
	})
	if len(changes) == 0 {
		return nil
	}
	// A later run that has taken over may still need them.
	if err := s.journal.save(ctx); err != nil {
		return err
	}
	return s.target.alter(ctx, s.topic, changes, false)
}
