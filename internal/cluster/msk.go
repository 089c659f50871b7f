package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	"github.com/twmb/franz-go/pkg/sasl"
	mskiam "github.com/twmb/franz-go/pkg/sasl/aws"
)

const mskMechanism = "AWS_MSK_IAM"

// newMSK returns Amazon MSK's IAM mechanism. It reads the AWS files, but asks for no credentials yet.
func newMSK(login jaas) (sasl.Mechanism, error) {
	if err := cmp.Or(login.check(), checkMSKOptions(login)); err != nil {
		return nil, err
	}
	provider, err := awsCredentials(login)
	if err != nil {
		return nil, fmt.Errorf("the AWS environment, or awsProfileName in sasl.jaas.config: %s", oneLine(err.Error()))
	}
	advice := "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or awsProfileName in sasl.jaas.config, or give this machine a role"
	if login.get("awsRoleArn") != "" {
		advice = "check awsRoleArn and awsStsRegion, and that this process has credentials that may assume the role"
	} else if login.get("awsProfileName") != "" {
		advice = "check the profile that awsProfileName names"
	}
	return mskiam.ManagedStreamingIAM(func(ctx context.Context) (mskiam.Auth, error) {
		keys, err := within(ctx, credentialTimeout, provider.Retrieve)
		if err != nil {
			return mskiam.Auth{}, explainAWS(err, advice)
		}
		return mskiam.Auth{AccessKey: keys.AccessKeyID, SecretKey: keys.SecretAccessKey, SessionToken: keys.SessionToken}, nil
	}), nil
}

// checkMSKOptions refuses any option that is not known to be harmless, since ignoring it could sign in as someone else.
func checkMSKOptions(login jaas) error {
	for _, option := range login.options {
		switch strings.ToLower(option.name) {
		case "awsprofilename", "awsrolearn", "awsrolesessionname", "awsstsregion":
		case "awsdebugcreds", "awsmaxretries", "awsmaxbackofftimems", "awsadddefaultproviders":
		default:
			return fmt.Errorf("%s in sasl.jaas.config is not supported: put the keys, role or external id in an AWS profile, and give awsProfileName", option.name)
		}
	}
	if login.get("awsProfileName") != "" && login.get("awsRoleArn") != "" {
		return errors.New("sasl.jaas.config has both awsProfileName and awsRoleArn: keep one, since Java's client would use the profile and not the role")
	}
	return nil
}

// awsCredentials returns the SDK's chain, or the profile or role that login names.
func awsCredentials(login jaas) (aws.CredentialsProvider, error) {
	// The session's name is part of the user's, which MSK does not let a connection change when it signs in
	// again. The SDK would make up a new one for each renewal. This default is that of Java's client.
	session := cmp.Or(login.get("awsRoleSessionName"), "aws-msk-iam-auth")
	nameSession := func(o *stscreds.AssumeRoleOptions) { o.RoleSessionName = cmp.Or(o.RoleSessionName, session) }
	renewEarly := func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = time.Minute }

	ctx, cancel := context.WithTimeout(context.Background(), credentialTimeout)
	defer cancel()
	shared, err := config.LoadDefaultConfig(ctx,
		config.WithSharedConfigProfile(login.get("awsProfileName")),
		config.WithRegion(login.get("awsStsRegion")), config.WithDefaultRegion("us-east-1"),
		config.WithAssumeRoleCredentialOptions(nameSession),
		config.WithWebIdentityRoleCredentialOptions(func(o *stscreds.WebIdentityRoleOptions) { o.RoleSessionName = cmp.Or(o.RoleSessionName, session) }),
		config.WithCredentialsCacheOptions(renewEarly),
		// The cache lets a request go on after its caller has given up, and makes no other meanwhile.
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTimeout(credentialTimeout)),
		config.WithLogger(logging.Nop{}),
	)
	if err != nil {
		return nil, err
	}
	if role := login.get("awsRoleArn"); role != "" {
		return aws.NewCredentialsCache(stscreds.NewAssumeRoleProvider(sts.NewFromConfig(shared), role, nameSession), renewEarly), nil
	}
	return shared.Credentials, nil
}

func explainAWS(err error, advice string) error {
	cause, temporary := err.Error(), true
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		cause = refusal.ErrorCode() + ": " + refusal.ErrorMessage()
		temporary = refusal.ErrorCode() != "AccessDenied"
	} else if _, ok := errors.AsType[*processcreds.ProviderError](err); ok {
		cause = "the profile's credential_process failed" // the error may quote its output
	}
	return &credentialError{fmt.Sprintf("no AWS credentials: %s; %s", oneLine(cause), advice), temporary}
}
