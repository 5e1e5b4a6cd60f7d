import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.AlterConfigPolicy;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses the topic properties that a file lists, as managed services refuse theirs. */
public class Restrictions implements CreateTopicPolicy, AlterConfigPolicy {
    private Path file;

    public void configure(Map<String, ?> properties) {
        file = Path.of((String) properties.get("restrictions.file"));
    }

    public void validate(CreateTopicPolicy.RequestMetadata request) {
        check(request.configs());
    }

    public void validate(AlterConfigPolicy.RequestMetadata request) {
        check(request.configs());
    }

    public void close() {}

    private void check(Map<String, String> config) {
        try {
            for (String name : Files.readAllLines(file)) {
                if (config.containsKey(name)) {
                    throw new PolicyViolationException("this plan cannot set " + name);
                }
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
