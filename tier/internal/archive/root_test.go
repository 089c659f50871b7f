package archive

import (
	"errors"
	"testing"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

func TestACopiedArchiveBeganWhenItsFirstTopicWasSeen(t *testing.T) {
	ctx, b, copied := t.Context(), buckettest.NewMemory(), time.Now()
	s, first := NewStore(b, Options{SingleWriter: true}), copied.Add(-48*time.Hour).Truncate(time.Millisecond)
	_, err := intercept.PutBytes(ctx, b, topicKey("damaged"), []byte("{"), bucket.PutOptions{})
	err = errors.Join(err, s.Claim(ctx, "one", true),
		s.Register(ctx, []ID{{Topic: "a", TopicID: logdir.NoTopicID}}, first.Add(time.Hour).UnixMilli()),
		s.Register(ctx, []ID{{Topic: "b", TopicID: logdir.NoTopicID}}, first.UnixMilli()))
	if err != nil {
		t.Fatal(err)
	}
	if got, err := s.Began(ctx); err != nil || !got.Equal(first.Add(time.Second)) {
		t.Errorf("it began at %v (%v), want a second after %v", got, err, first)
	}

	if err := s.Claim(ctx, "another", true); err != nil {
		t.Fatal(err)
	}
	if got, err := s.Began(ctx); err != nil || got.Before(copied) {
		t.Errorf("once adopted, it began at %v (%v), want %v or later", got, err, copied)
	}
}
