"""Agent Skills as tools. The SDK's Skills extension is imported only once there is a skill."""
