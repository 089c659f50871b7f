package groups

import (
	"bytes"
	"context"
	"log/slog"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/internal/memory"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

// world is one bucket. Each topic in ids has 100 partitions.
type world struct {
	t     *testing.T
	store *buckettest.Memory
	log   bytes.Buffer

	mu       sync.Mutex
	ids      map[string]string
	fault    func(intercept.Call) error
	writes   int
	requests int
	// retention is that of the gateways started from now on.
	retention time.Duration
}

func scenario(t *testing.T, run func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		run(t, &world{t: t, store: buckettest.NewMemory(), ids: map[string]string{"orders": "a", "secret": "b"}})
	})
}

func (w *world) fail(fault func(intercept.Call) error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fault = fault
}

func (w *world) written() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.writes
}

// gateway starts a coordinator whose store takes 10 ms for each call.
func (w *world) gateway() client {
	archive, err := tier.Open(w.t.Context(), intercept.Bucket(w.store, func(_ context.Context, call intercept.Call, do func() error) error {
		w.mu.Lock()
		fault := w.fault
		w.requests++
		if call.Op == intercept.Put && call.Key[0] == 'g' && strings.HasSuffix(call.Key, ".json") {
			w.writes++
		}
		w.mu.Unlock()
		time.Sleep(10 * time.Millisecond)
		if fault != nil {
			if err := fault(call); err != nil {
				return err
			}
		}
		return do()
	}), tier.Options{})
	equal(w.t, err, nil)
	budget := memory.New(192<<20, time.Minute)
	c := New(archive, Options{Budget: budget, OffsetsRetention: w.retention, Logger: slog.New(slog.NewTextHandler(&w.log, nil)), Lookup: func(_ context.Context, name string) (string, int32, error) {
		if id, ok := w.ids[name]; ok {
			return id, 100, nil
		}
		return "", 0, tier.ErrNotArchived
	}})
	w.t.Cleanup(func() {
		c.Close()
		archive.Close()
		equal(w.t, c.heldBytes(), 0)
		budget.Close()
	})
	return client{t: w.t, c: c, group: "g", generation: -1, newest: true, Caller: Caller{User: "alice", ClientID: "app", Allowed: func(string) bool { return true }, OnRefusal: func(string, string) {}}}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func is(t *testing.T, got int16, want *kerr.Error) {
	t.Helper()
	equal(t, kerr.TypedErrorForCode(got), want)
}

// client speaks the newest version of each request, or else version 0.
type client struct {
	Caller
	t          *testing.T
	c          *Coordinator
	newest     bool
	group, id  string
	instance   *string
	generation int32
	joined     *kmsg.JoinGroupResponse
}

// send passes both ways through the wire format, which drops what a version lacks.
func (c *client) send(req kmsg.Request) kmsg.Response {
	var version int16
	for _, api := range Versions() {
		if c.newest && api.ApiKey == req.Key() {
			version = api.MaxVersion
		}
	}
	req.SetVersion(version)
	received := kmsg.RequestForKey(req.Key())
	received.SetVersion(version)
	equal(c.t, received.ReadFrom(req.AppendTo(nil)), nil)
	resp := req.ResponseKind()
	caller := c.Caller
	caller.Memory = c.c.opts.Budget.NewClaim()
	defer caller.Memory.Release()
	equal(c.t, resp.ReadFrom(c.c.Handle(c.t.Context(), received, caller).AppendTo(nil)), nil)
	return resp
}

func subscribed(topics ...string) []byte {
	return (&kmsg.ConsumerMemberMetadata{Topics: topics}).AppendTo(nil)
}

func (c *client) join() int16 {
	c.joined = c.send(&kmsg.JoinGroupRequest{
		Group: c.group, MemberID: c.id, InstanceID: c.instance, SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 60_000,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscribed("orders", "secret")}},
	}).(*kmsg.JoinGroupResponse)
	c.id, c.generation = c.joined.MemberID, c.joined.Generation
	return c.joined.ErrorCode
}

// sync assigns each member its own id.
func (c *client) sync() (string, int16) {
	req := &kmsg.SyncGroupRequest{Group: c.group, MemberID: c.id, InstanceID: c.instance, Generation: c.generation}
	for _, m := range c.joined.Members {
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: m.MemberID, MemberAssignment: []byte(m.MemberID)})
	}
	resp := c.send(req).(*kmsg.SyncGroupResponse)
	return string(resp.MemberAssignment), resp.ErrorCode
}

// rebalance takes the clients through one rebalance, in which they arrive in order.
func rebalance(clients ...*client) {
	var all sync.WaitGroup
	for _, c := range clients {
		all.Go(func() {
			is(c.t, c.join(), nil)
			assignment, errorCode := c.sync()
			is(c.t, errorCode, nil)
			equal(c.t, assignment, c.id)
		})
		time.Sleep(20 * time.Millisecond) // a first join asks the store for the group's owner
	}
	all.Wait()
}

func (c *client) beat() int16 {
	return c.send(&kmsg.HeartbeatRequest{Group: c.group, MemberID: c.id, InstanceID: c.instance, Generation: c.generation}).(*kmsg.HeartbeatResponse).ErrorCode
}

func (c *client) leave() int16 {
	return c.send(&kmsg.LeaveGroupRequest{Group: c.group, MemberID: c.id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: c.id}}}).(*kmsg.LeaveGroupResponse).ErrorCode
}

func (c *client) commit(topic string, partition int32, offset int64) int16 {
	return c.send(&kmsg.OffsetCommitRequest{Group: c.group, MemberID: c.id, InstanceID: c.instance, Generation: c.generation, Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: partition, Offset: offset, Metadata: new("\xff")}}},
	}}).(*kmsg.OffsetCommitResponse).Topics[0].Partitions[0].ErrorCode
}

func (c *client) fetch(topic string, partition int32) (int64, int16) {
	resp := c.send(&kmsg.OffsetFetchRequest{
		Group: c.group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{partition}}},
		Groups: []kmsg.OffsetFetchRequestGroup{{Group: c.group, Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: topic, Partitions: []int32{partition}}}}},
	}).(*kmsg.OffsetFetchResponse)
	var p kmsg.OffsetFetchResponseTopicPartition
	if c.newest {
		p = kmsg.OffsetFetchResponseTopicPartition(resp.Groups[0].Topics[0].Partitions[0])
	} else {
		p = resp.Topics[0].Partitions[0]
	}
	if p.Offset >= 0 {
		equal(c.t, *p.Metadata, "\xff")
	}
	return p.Offset, p.ErrorCode
}

func (c *client) has(partition int32, want int64) {
	c.t.Helper()
	offset, errorCode := c.fetch("orders", partition)
	is(c.t, errorCode, nil)
	equal(c.t, offset, want)
}

func (c *client) describe() kmsg.DescribeGroupsResponseGroup {
	return c.send(&kmsg.DescribeGroupsRequest{Groups: []string{c.group}}).(*kmsg.DescribeGroupsResponse).Groups[0]
}

func (c *client) list() (names []string) {
	resp := c.send(&kmsg.ListGroupsRequest{}).(*kmsg.ListGroupsResponse)
	is(c.t, resp.ErrorCode, nil)
	for _, g := range resp.Groups {
		names = append(names, g.Group)
	}
	return names
}

// heldBytes is the memory of members and of unstored offsets.
func (c *Coordinator) heldBytes() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	held := int(c.memory.InUse()) - c.stored.bytes
	for group := range c.used {
		held -= nameBytes + len(group)
	}
	for group, known := range c.owners {
		held -= nameBytes + len(group) + len(known.user)
	}
	return held
}

func (c *client) delete() int16 {
	return c.send(&kmsg.DeleteGroupsRequest{Groups: []string{c.group}}).(*kmsg.DeleteGroupsResponse).Groups[0].ErrorCode
}

func (c *client) deleteOffset(topic string, partition int32) int16 {
	resp := c.send(&kmsg.OffsetDeleteRequest{Group: c.group, Topics: []kmsg.OffsetDeleteRequestTopic{
		{Topic: topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: partition}}},
	}}).(*kmsg.OffsetDeleteResponse)
	if resp.ErrorCode != 0 {
		return resp.ErrorCode
	}
	return resp.Topics[0].Partitions[0].ErrorCode
}
