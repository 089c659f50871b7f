package testenv

import (
	"reflect"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Requests gives the versions from least to most of one kind of request, with one element in
// each array, and topic wherever a topic or a resource is named.
func Requests(key, least, most int16, topic string) (requests []kmsg.Request) {
	var fill func(v reflect.Value, name string)
	fill = func(v reflect.Value, name string) {
		switch {
		case !v.CanSet():
		case v.Kind() == reflect.Struct:
			for i := range v.NumField() {
				fill(v.Field(i), v.Type().Field(i).Name)
			}
		case v.Kind() == reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
			fill(v.Index(0), name)
		case v.Kind() == reflect.Pointer && name == "Topic":
			v.Set(reflect.ValueOf(&topic))
		case v.Kind() == reflect.String && (strings.HasPrefix(name, "Topic") || name == "ResourceName"):
			v.SetString(topic)
		case v.Kind() == reflect.String && strings.HasPrefix(name, "Group"):
			v.SetString("g")
		case name == "ResourceType":
			v.SetInt(int64(kmsg.ConfigResourceTypeTopic))
		case name == "Acks":
			v.SetInt(1)
		}
	}
	for version := least; version <= most; version++ {
		req := kmsg.RequestForKey(key)
		fill(reflect.ValueOf(req).Elem(), "")
		req.SetVersion(version)
		requests = append(requests, req)
	}
	return requests
}
