// Package groups coordinates consumer groups by Kafka's classic protocol.
//
// Membership lives in memory and never waits for the store. Committed offsets
// live in the bucket, and a commit is acknowledged once it is there. If the store
// refuses writes, offsets are kept in memory until it accepts them again. A group
// belongs to the user who first joins it or commits to it, until it is deleted.
package groups

import (
	"context"
	"log/slog"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"github.com/tierlog/tierlog/internal/memory"
	"github.com/tierlog/tierlog/tier"
)

const (
	maxGroups       = 10_000 // limits the groups with members, and also those with unstored offsets
	maxGroupMembers = 1_000
	maxNameBytes    = 1024
	// maxMemberBytes bounds one member's subscription, and also its assignment.
	maxMemberBytes = 1 << 20
	// maxOffsetMetadata is Kafka's offset.metadata.max.bytes.
	maxOffsetMetadata = 4096

	// The session bounds are Kafka's group.{min,max}.session.timeout.ms.
	minSession   = 6 * time.Second
	maxSession   = 30 * time.Minute
	maxRebalance = 24 * time.Hour
	// initialDelay lets members that start together share their first generation.
	initialDelay = 500 * time.Millisecond
	// storeWait ends before a client's own request time-out, commonly 30 s.
	storeWait = 15 * time.Second
)

// Options set up a Coordinator.
type Options struct {
	Logger *slog.Logger
	// Budget has the memory of members, of unstored offsets and of the list of stored groups.
	Budget *memory.Budget
	// OffsetsRetention, unless zero, is how long a group is kept after its last member or commit.
	OffsetsRetention time.Duration
	// Lookup gives a topic's id and its number of partitions, or an error that
	// matches tier.ErrNotArchived. It is required.
	Lookup func(ctx context.Context, topic string) (id string, partitions int32, err error)
}

// Caller is who sent a request.
type Caller struct {
	// User is empty if the gateway has no users. Groups then have no owners.
	User, ClientID, Host string
	// Allowed says which topics the user may see.
	Allowed func(topic string) bool
	// OnRefusal is told when the caller is refused a "topic" or a "group" that it has named.
	OnRefusal func(kind, name string)
	// Memory is the request's, which grows before a reply that is larger than its request is built.
	Memory *memory.Claim
}

// mayUse is Allowed for a topic that the caller has named.
func (c Caller) mayUse(topic string) bool {
	allowed := c.Allowed(topic)
	if !allowed {
		c.OnRefusal("topic", topic)
	}
	return allowed
}

func (c Caller) refuse(group string) *kerr.Error {
	c.OnRefusal("group", group)
	return kerr.GroupAuthorizationFailed
}

// Coordinator is safe for concurrent use.
type Coordinator struct {
	archive  *tier.Archive
	opts     Options
	ctx      context.Context
	cancel   context.CancelFunc
	writers  sync.WaitGroup
	warnings rate.Sometimes

	// memory counts everything below.
	memory *memory.Quota

	mu      sync.Mutex
	groups  map[string]*group
	pending map[string]*pendingOffsets
	owners  map[string]knownOwner
	stored  storedGroups
	// used are the groups that were joined or committed to since they were last renewed in the store.
	used map[string]struct{}
	// deleting are the groups that take no commit and no first member for the moment.
	deleting map[string]bool
	// refusals counts the writes refused in a row.
	refusals int
	// keeping is set from a refused write until all offsets in memory are stored.
	keeping bool
}

// New returns a Coordinator without contacting the store. It must be closed.
func New(archive *tier.Archive, opts Options) *Coordinator {
	c := &Coordinator{
		archive: archive, opts: opts, memory: opts.Budget.NewQuota(3), groups: map[string]*group{}, pending: map[string]*pendingOffsets{},
		owners: map[string]knownOwner{}, used: map[string]struct{}{}, deleting: map[string]bool{},
	}
	c.warnings.Interval = 10 * time.Second
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.writers.Go(c.writeBack)
	c.writers.Go(c.renewAndExpire)
	return c
}

// Close ends waiting requests and writes, and tries once more to store what was
// kept in memory.
func (c *Coordinator) Close() {
	c.mu.Lock()
	c.cancel()
	for _, g := range c.groups {
		for _, m := range g.members {
			g.drop(m, kerr.NotCoordinator)
		}
	}
	c.mu.Unlock()
	c.writers.Wait()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), closeWait)
	defer cancel()
	c.lastWriteBack(ctx)
	c.renew(ctx)
}

// MemoryInUse is the groups' part of the budget.
func (c *Coordinator) MemoryInUse() int64 { return c.memory.InUse() }

// Versions lists the requests that Handle answers. The versions with topic ids are
// left out, as is the protocol in which the broker assigns partitions.
func Versions() []kmsg.ApiVersionsResponseApiKey {
	upTo := func(key kmsg.Key, version int16) kmsg.ApiVersionsResponseApiKey {
		return kmsg.ApiVersionsResponseApiKey{ApiKey: key.Int16(), MaxVersion: version}
	}
	return []kmsg.ApiVersionsResponseApiKey{
		upTo(kmsg.OffsetCommit, 8), upTo(kmsg.OffsetFetch, 8), upTo(kmsg.JoinGroup, 9), upTo(kmsg.Heartbeat, 4),
		upTo(kmsg.LeaveGroup, 5), upTo(kmsg.SyncGroup, 5), upTo(kmsg.DescribeGroups, 5), upTo(kmsg.ListGroups, 5),
		upTo(kmsg.DeleteGroups, 2), upTo(kmsg.OffsetDelete, 0),
	}
}

// Handle answers a request that Versions lists, and returns nil for any other.
// It may block, as JoinGroup does, until ctx ends. It keeps none of req's bytes.
func (c *Coordinator) Handle(ctx context.Context, req kmsg.Request, caller Caller) kmsg.Response {
	switch req := req.(type) {
	case *kmsg.JoinGroupRequest:
		return c.join(ctx, req, caller)
	case *kmsg.SyncGroupRequest:
		return c.sync(ctx, req, caller)
	case *kmsg.HeartbeatRequest:
		return c.heartbeat(req, caller)
	case *kmsg.LeaveGroupRequest:
		return c.leave(req, caller)
	}
	ctx, cancel := context.WithTimeout(ctx, storeWait)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()
	switch req := req.(type) {
	case *kmsg.OffsetCommitRequest:
		return c.commit(ctx, req, caller)
	case *kmsg.OffsetFetchRequest:
		return c.fetch(ctx, req, caller)
	case *kmsg.DescribeGroupsRequest:
		return c.describe(ctx, req, caller)
	case *kmsg.ListGroupsRequest:
		return c.list(ctx, req, caller)
	case *kmsg.DeleteGroupsRequest:
		return c.deleteGroups(ctx, req, caller)
	case *kmsg.OffsetDeleteRequest:
		return c.deleteOffsets(ctx, req, caller)
	}
	return nil
}

// findGroup returns the group, or nil if it has no members. It fails if the members are
// another user's. mu must be held.
func (c *Coordinator) findGroup(name string, caller Caller) (*group, *kerr.Error) {
	g := c.groups[name]
	switch {
	case c.ctx.Err() != nil:
		return nil, kerr.NotCoordinator
	case name == "" || len(name) > maxNameBytes || !utf8.ValidString(name):
		return nil, kerr.InvalidGroupID
	case g != nil && g.user != caller.User:
		return nil, caller.refuse(name)
	}
	return g, nil
}

// unavailable logs a failure of the store, at most every 10 s, and returns the error
// on which clients retry without giving up their coordinator or their position.
func (c *Coordinator) unavailable(group string, err error) *kerr.Error {
	if c.ctx.Err() == nil {
		c.warnings.Do(func() { c.opts.Logger.Warn("committed offsets are unavailable", "group", group, "error", err) })
	}
	return kerr.CoordinatorLoadInProgress
}

// reserve admits the memory for part of a reply, which is built and then encoded.
func (c *Coordinator) reserve(ctx context.Context, group string, bytes int, caller Caller) *kerr.Error {
	if err := caller.Memory.Grow(ctx, 2*int64(bytes)); err != nil {
		return c.unavailable(group, err)
	}
	return nil
}

// warnFull logs that the groups' memory is used up, at most every 10 s.
func (c *Coordinator) warnFull(group string) {
	c.warnings.Do(func() {
		c.opts.Logger.Warn("groups have used up their memory: raise --memory-bytes", "group", group, "limit", c.memory.Limit())
	})
}

func code(err *kerr.Error) int16 {
	if err == nil {
		return 0
	}
	return err.Code
}

func orEmpty(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}
