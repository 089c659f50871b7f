package cluster

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

const mskHost = "b-1.demo.abc123.c2.kafka.eu-west-1.amazonaws.com"

// isolateAWS leaves the SDK no credentials, no files, and no address but loopback.
func isolateAWS(t *testing.T) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_CONFIG_FILE", os.DevNull)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
}

// requireSignedBy compares the client's message with what the AWS SDK's own signer makes of those keys.
func requireSignedBy(t *testing.T, c *Client, keys aws.Credentials) {
	t.Helper()
	message, err := firstMessage(t, c, mskHost+":9098")
	var got map[string]string
	if err != nil || json.Unmarshal([]byte(message), &got) != nil {
		t.Fatalf("got %q, %v", message, err)
	}
	when, _ := time.Parse("20060102T150405Z", got["x-amz-date"])
	request := &http.Request{Method: http.MethodGet, Header: http.Header{}, URL: &url.URL{
		Scheme: "kafka", Host: mskHost, Path: "/", RawQuery: "Action=kafka-cluster:Connect&X-Amz-Expires=" + got["x-amz-expires"],
	}}
	signed, _, err := v4.NewSigner().PresignHTTP(t.Context(), keys, request, fmt.Sprintf("%x", sha256.Sum256(nil)), "kafka-cluster", "eu-west-1", when)
	if err != nil {
		t.Fatal(err)
	}
	_, query, _ := strings.Cut(signed, "?")
	want, _ := url.ParseQuery(query)
	if !want.Has("X-Amz-Signature") {
		t.Fatalf("%s is not signed", signed)
	}
	for name := range want {
		if value := got[strings.ToLower(name)]; value != want.Get(name) {
			t.Errorf("%s is %q, want %q", name, value, want.Get(name))
		}
	}
}

func TestMSKSignsAsTheUserThatTheFileNames(t *testing.T) {
	isolateAWS(t)
	_, err := firstMessage(t, clientWith(t, saslProperties(mskMechanism, "")), mskHost+":9098")
	requireMention(t, err, "AWS_ACCESS_KEY_ID")

	t.Setenv("AWS_ACCESS_KEY_ID", "ENVIRONMENT")
	t.Setenv("AWS_SECRET_ACCESS_KEY", secret)
	client := clientWith(t, saslProperties(mskMechanism, "awsDebugCreds=true"))
	requireSignedBy(t, client, aws.Credentials{AccessKeyID: "ENVIRONMENT", SecretAccessKey: secret})
	_, err = firstMessage(t, client, "kafka.internal:9098")
	requireMention(t, client.unreachable(err), "AWS_REGION")

	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", writeFile(t, "[kafka]\naws_access_key_id=PROFILE\naws_secret_access_key=other\n[broken]\ncredential_process=echo s3cr3t\n"))
	requireSignedBy(t, clientWith(t, saslProperties(mskMechanism, `awsProfileName="kafka"`)), aws.Credentials{AccessKeyID: "PROFILE", SecretAccessKey: "other"})
	_, err = firstMessage(t, clientWith(t, saslProperties(mskMechanism, `awsProfileName="broken"`)), mskHost+":9098")
	requireMention(t, err, "credential_process")

	// The session token repeats the session's name and the region that the request was signed for.
	var requests atomic.Int32
	sts := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		scope := strings.Split(r.Header.Get("Authorization"), "/")
		if r.FormValue("RoleArn") != "arn:aws:iam::1:role/reader" || !strings.HasSuffix(scope[0], "=ENVIRONMENT") {
			w.WriteHeader(http.StatusForbidden)
			fmt.Fprint(w, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>not that\nrole</Message></Error></ErrorResponse>")
			return
		}
		fmt.Fprintf(w, `<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>ROLE</AccessKeyId><SecretAccessKey>assumed</SecretAccessKey>
			<SessionToken>%s in %s</SessionToken><Expiration>%s</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>`,
			r.FormValue("RoleSessionName"), scope[2], time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
	}))
	defer sts.Close()
	t.Setenv("AWS_ENDPOINT_URL", sts.URL)
	for options, session := range map[string]string{"": "aws-msk-iam-auth in us-east-1", `awsRoleSessionName="ann" awsStsRegion="eu-north-1"`: "ann in eu-north-1"} {
		requests.Store(0)
		client := clientWith(t, saslProperties(mskMechanism, `awsRoleArn="arn:aws:iam::1:role/reader" `+options))
		for range 2 {
			requireSignedBy(t, client, aws.Credentials{AccessKeyID: "ROLE", SecretAccessKey: "assumed", SessionToken: session})
		}
		if requests.Load() != 1 {
			t.Errorf("the role was assumed %d times for two connections", requests.Load())
		}
	}
	_, err = firstMessage(t, clientWith(t, saslProperties(mskMechanism, `awsRoleArn="arn:aws:iam::1:role/admin"`)), mskHost+":9098")
	requireMention(t, err, "AccessDenied: not that role; check awsRoleArn")
}
