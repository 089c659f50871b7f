package cluster

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestAGroupOfAnUnknownTypeIsReported(t *testing.T) {
	state := State{groups: kadm.ListedGroups{}}
	for _, groupType := range []string{"", "classic", "consumer", "streams", "future"} {
		state.groups["a "+groupType] = kadm.ListedGroup{Group: "a " + groupType, GroupType: groupType}
	}
	new(Client).AddShareGroups(t.Context(), &state)
	if len(state.GroupErrs) != 1 || !strings.Contains(state.GroupErrs[0].Error(), `"a future"`) {
		t.Errorf("the errors are %v, want one for the future group", state.GroupErrs)
	}
}

func TestGroupsWithoutACoordinatorAreReported(t *testing.T) {
	for leader, wantErr := range map[int32]bool{0: false, -1: true} {
		state := newState(&kmsg.MetadataResponse{Topics: []kmsg.MetadataResponseTopic{{
			Topic: new("__consumer_offsets"), IsInternal: true,
			Partitions: []kmsg.MetadataResponseTopicPartition{{Partition: 0, Leader: 1}, {Partition: 1, Leader: leader}},
		}}}, func(string) bool { return false })
		if err := state.checkCoordinators(); (err != nil) != wantErr {
			t.Errorf("with leader %d the error is %v", leader, err)
		}
	}
}

func TestAReplyThatLacksAGroupOrConfigsIsAnError(t *testing.T) {
	if err := new(State).setCommitted("g", kadm.FetchOffsetsResponses{}); err == nil {
		t.Error("a group that is not in the reply passed for one without offsets")
	}
	if err := new(Topic).setConfigs(kmsg.DescribeConfigsResponseResource{}); err == nil {
		t.Error("a topic that is not in the reply passed for one without configs")
	}
}
