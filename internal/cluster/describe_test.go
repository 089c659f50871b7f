package cluster

import (
	"fmt"
	"slices"
	"testing"

	"github.com/tierlog/tierlog/integration/testenv"
)

func TestATopicThatIsDeletedWhileItIsDescribedIsLeftOut(t *testing.T) {
	kafka := testenv.StartKafka(t, testenv.KafkaOptions{})
	admin := kafka.Admin(t)
	for _, topic := range []string{"kept", "deleted", "remade"} {
		kafka.CreateTopic(t, topic, 1)
	}
	client, err := New(kafka.Bootstrap(), "")
	must(t, err)
	defer client.Close()

	// keep runs once the ids are read, and before the groups' offsets are.
	state, err := client.Describe(t.Context(), func(topic string) bool {
		if topic == "kept" {
			return true
		}
		_, err := admin.DeleteTopic(t.Context(), topic)
		must(t, err)
		testenv.Eventually(t, func() error {
			if topics, err := admin.ListTopics(t.Context()); err != nil || topics.Has(topic) {
				return fmt.Errorf("%s may still be there: %w", topic, err)
			}
			return nil
		})
		if topic == "remade" {
			kafka.CreateTopic(t, topic, 1)
		}
		return true
	})
	must(t, err)
	if !slices.Equal(state.names(), []string{"kept"}) {
		t.Errorf("described %v, want only kept", state.names())
	}
	if !slices.Equal(state.Changed, []string{"deleted", "remade"}) {
		t.Errorf("the changed topics are %v, want deleted and remade", state.Changed)
	}
}
